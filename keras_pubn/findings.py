"""Warnings and notes as values. Code returns them, and only the front ends print or raise them.

A *warning* says that the result may be wrong, and its code is listed in docs/warnings.md. A
*notice*, shown as a note, only says how something was read or done.
"""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A warning or a notice. Its `code` is stable, so that programs can test for it."""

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
    """Keep the last finding of each code and subject, in the order in which they first came."""
    return tuple({(f.code, f.subject): f for findings in many for f in findings}.values())


def as_json(findings: Findings) -> dict[str, list[dict[str, str]]]:
    """Return the `warnings` and `notices` of result.json and of a review's status."""
    return {
        key: [{"code": f.code, "message": f.message} for f in findings if f.is_warning == kind]
        for key, kind in (("warnings", True), ("notices", False))
    }
