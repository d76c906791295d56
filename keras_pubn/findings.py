"""What a stage found out that the user should know, but that does not stop it."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    is_warning: bool
    subject: str = ""  # the file or column, where one code can apply to several


Findings = tuple[Finding, ...]


def warning(code: str, message: str, subject: str = "") -> Finding:
    return Finding(code, message, True, subject)


def notice(code: str, message: str, subject: str = "") -> Finding:
    return Finding(code, message, False, subject)


def merged(*many: Iterable[Finding]) -> Findings:
    """The last finding of each code and subject, in the order in which they first came."""
    return tuple({(f.code, f.subject): f for findings in many for f in findings}.values())


def as_json(findings: Findings) -> dict[str, list[dict[str, str]]]:
    return {
        key: [{"code": f.code, "message": f.message} for f in findings if f.is_warning == kind]
        for key, kind in (("warnings", True), ("notices", False))
    }
