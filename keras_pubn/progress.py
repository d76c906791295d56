"""How stages report what they are doing. This one shows nothing; `console` shows it."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from keras_pubn.findings import Findings

Rows = TypeVar("Rows", bound=Sized)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Curve:
    """The figures of each epoch so far, and which epoch is kept."""

    epochs: tuple[dict[str, float], ...] = ()
    best: int = 0
    # For a watcher: from features to their logits under the latest epoch's classifier.
    score: Callable[[Any], Any] | None = field(default=None, compare=False)

    @property
    def validation_risk(self) -> float:
        return self.epochs[self.best]["validation_risk"]


Watcher = Callable[[Curve], None]


class Progress:
    def say(self, line: str) -> None:
        """A line of text."""

    def show(self, findings: Findings) -> None:
        """Those findings that have not been shown yet."""

    def log_also(self, figures: Callable[[Curve], dict[str, float]]) -> None:
        """Add figures to each epoch's TensorBoard logs. Training never sees them."""

    def fleeting(self) -> "Progress":
        """For trials: bars vanish when full, and steps are not logged."""
        return self

    def rows(self, batches: Iterable[Rows], title: str, total: int | None = None) -> Iterator[Rows]:
        yield from batches

    def counted(self, items: Sequence[Item], title: str) -> Iterator[Item]:
        """A bar that vanishes when all items are done."""
        yield from items

    @contextmanager
    def step(
        self, title: str, name: str, members: int, epochs: int
    ) -> Iterator[Callable[[int], Watcher]]:
        """One bar for a step. Yields a function from a member's number to its watcher."""
        yield lambda member: lambda curve: None
