"""What a run shows while it works: lines, progress bars and TensorBoard logs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from keras_pubn.checkpoint import StepState
from keras_pubn.data.schema import Batch
from keras_pubn.errors import Finding, Findings

Watcher = Callable[[StepState], None]


@dataclass
class Monitor:
    quiet: bool = True
    logs: Path | None = None
    stderr: bool = False
    keeps_bars: bool = True
    _shown: set[Finding] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._console = Console(
            quiet=self.quiet, stderr=self.stderr, markup=False, highlight=False, emoji=False
        )

    def fleeting(self) -> "Monitor":
        """For a search's trials: bars vanish when full, and steps are not logged."""
        return Monitor(self.quiet, keeps_bars=False)

    def say(self, line: str, style: str | None = None) -> None:
        printable = "".join(c if c.isprintable() or c == "\n" else " " for c in line)
        self._console.print(printable, style=style, soft_wrap=True)

    def show(self, findings: Findings, repeat_warnings: bool = False) -> None:
        for finding in findings.all():
            if finding not in self._shown or (repeat_warnings and finding.is_warning):
                self._shown.add(finding)
                label, style = ("Warning", "yellow") if finding.is_warning else ("Note", "dim")
                self.say(f"{label}: {finding.message}", style)

    def _progress(self, transient: bool = False) -> Progress:
        columns = (
            TextColumn("{task.description:<20}"),
            BarColumn(20),
            TextColumn("{task.fields[note]}"),
        )
        hidden = self.quiet or (transient and not self._console.is_terminal)
        return Progress(
            *columns,
            TimeElapsedColumn(),
            console=self._console,
            transient=transient,
            disable=hidden,
        )

    def rows(
        self, batches: Iterable[Batch], title: str, total: int | None = None
    ) -> Iterator[Batch]:
        with self._progress(transient=True) as progress:
            bar, done = progress.add_task(title, total=total, note=""), 0
            for batch in batches:
                yield batch
                done += len(batch.ids)
                progress.update(bar, completed=done, note=f"{done:,} rows")

    @contextmanager
    def step(
        self, title: str, name: str, members: int, epochs: int
    ) -> Iterator[Callable[[int], Watcher]]:
        """One bar for a step. Yields a function from a member's number to its watcher."""
        import tensorflow as tf

        with self._progress(transient=not self.keeps_bars) as progress, ExitStack() as writers:
            bar = progress.add_task(title, total=members * epochs, note="from checkpoint")

            def watcher(member: int) -> Watcher:
                writer = None
                if self.logs:
                    writer = tf.summary.create_file_writer(str(self.logs / f"{name}-{member + 1}"))
                    writers.callback(writer.close)

                def on_epoch(state: StepState) -> None:
                    note = f"validation risk {state.validation_risk:7.4f}"
                    progress.update(bar, completed=member * epochs + len(state.history), note=note)
                    if writer:
                        with writer.as_default(len(state.history)):
                            for key, value in state.history[-1].items():
                                tf.summary.scalar(key, value)

                return on_epoch

            yield watcher
            progress.update(bar, completed=members * epochs)
