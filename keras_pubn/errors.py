"""What the package tells its user: errors that stop a run, and findings that do not."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field


class PUbNError(ValueError):
    """A problem that the user can mend. The message names the cause and the mend."""


class TrainingFailed(PUbNError):
    """These settings did not train, and others may."""


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    is_warning: bool


@dataclass
class Findings:
    """Warnings and notices, each kept once however often a file is read."""

    _found: dict[tuple[str, str], Finding] = field(default_factory=dict)

    def warn(self, code: str, message: str, subject: str = "") -> None:
        self._found[code, subject] = Finding(code, message, is_warning=True)

    def note(self, code: str, message: str, subject: str = "") -> None:
        self._found[code, subject] = Finding(code, message, is_warning=False)

    def all(self) -> list[Finding]:
        return list(self._found.values())

    def as_json(self) -> dict[str, list[dict[str, str]]]:
        return {
            key: [
                {"code": f.code, "message": f.message} for f in self.all() if f.is_warning == kind
            ]
            for key, kind in (("warnings", True), ("notices", False))
        }


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, or lists some if none is close."""
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The choices are {listing(choices, 20)}."


def listing(values: Iterable[object], most: int = 5) -> str:
    shown = [repr(str(value)[:60]) for value in values]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more
