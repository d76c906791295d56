"""How long-running code reports progress. `Progress` shows nothing, and `Console` shows it."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from keras_pubn.findings import Findings

Rows = TypeVar("Rows", bound=Sized)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Curve:
    """A learning curve: the metrics of each epoch so far, and the index of the best epoch."""

    epochs: tuple[dict[str, float], ...] = ()
    best: int = 0
    # For a watcher: from features to their logits under the latest epoch's classifier.
    score: Callable[[Any], Any] | None = field(default=None, compare=False)

    @property
    def validation_risk(self) -> float:
        return self.epochs[self.best]["validation_risk"]


Watcher = Callable[[Curve], None]  # called after each epoch


class Progress:
    """Takes reports of progress, and ignores them. Subclasses show them."""

    def say(self, line: str) -> None:
        """Show a line of text."""

    def show(self, findings: Findings, repeat_warnings: bool = False) -> None:
        """Show those findings that have not been shown yet, and perhaps all warnings again."""

    def log_also(self, figures: Callable[[Curve], dict[str, float]]) -> None:
        """Add figures to each epoch's TensorBoard logs. Training never sees them."""

    def fleeting(self) -> "Progress":
        """Return a `Progress` for side work such as trials: it keeps no bar and writes no logs."""
        return self

    def rows(self, batches: Iterable[Rows], title: str, total: int | None = None) -> Iterator[Rows]:
        """Yield the batches, with a bar that counts their rows up to `total`."""
        yield from batches

    def counted(self, items: Sequence[Item], title: str) -> Iterator[Item]:
        """Yield the items, with a bar that counts them."""
        yield from items

    @contextmanager
    def step(
        self, title: str, name: str, members: int, epochs: int
    ) -> Iterator[Callable[[int], Watcher]]:
        """Show one bar for a training step of all networks in an ensemble.

        Args:
            title: for the user.
            name: for the step's TensorBoard logs.
            members: the number of networks, which train one after another.
            epochs: of each network.

        Yields:
            A function from a network's number to its `Watcher`.
        """
        yield lambda member: lambda curve: None
