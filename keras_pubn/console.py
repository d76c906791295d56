"""Showing progress: lines of text, progress bars and TensorBoard logs.

In a terminal a bar is redrawn in place. In a log file it becomes an occasional line.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import rich.console
import rich.progress
from rich.progress import BarColumn, TimeElapsedColumn

from keras_pubn.findings import Finding, Findings, notice
from keras_pubn.progress import Curve, Item, Progress, Rows, Watcher
from keras_pubn.windows import for_tensorflow

_SECONDS_BETWEEN_LINES = 20
_ABOUT_THE_LOSS = notice(
    "validation_loss",
    "The validation loss picks the best epoch of a step. Lower is better, and it can be negative.",
)


@dataclass
class Console(Progress):
    """Shows progress to the user.

    Attributes:
        quiet: whether to print nothing.
        logs: a folder for TensorBoard logs of each epoch.
        stderr: whether to print there, where standard output carries a command's result.
        keeps_bars: whether a training step's bar stays on the screen once it is full.
    """

    quiet: bool = False
    logs: Path | None = None
    stderr: bool = False
    keeps_bars: bool = True

    def __post_init__(self) -> None:
        self._shown: set[Finding] = set()
        self._more_logs: Callable[[Curve], dict[str, float]] = lambda curve: {}
        self._console = rich.console.Console(
            quiet=self.quiet, stderr=self.stderr, markup=False, highlight=False, emoji=False
        )

    def log_also(self, figures: Callable[[Curve], dict[str, float]]) -> None:
        self._more_logs = figures

    def fleeting(self) -> "Console":
        return Console(self.quiet, keeps_bars=False)

    def say(self, line: str, style: str | None = None) -> None:
        # The user's data must not send control characters to the terminal.
        printable = "".join(c if c.isprintable() or c == "\n" else " " for c in line)
        self._console.print(printable, style=style, soft_wrap=True)

    def show(self, findings: Findings, repeat_warnings: bool = False) -> None:
        for finding in findings:
            if finding not in self._shown or (repeat_warnings and finding.is_warning):
                self._shown.add(finding)
                label, style = ("Warning", "yellow") if finding.is_warning else ("Note", "dim")
                self.say(f"{label}: {finding.message}", style)

    def rows(self, batches: Iterable[Rows], title: str, total: int | None = None) -> Iterator[Rows]:
        with self._bar(title, total) as update:
            done = 0
            for batch in batches:
                yield batch
                done += len(batch)
                update(done, f"{done:,} rows")

    def counted(self, items: Sequence[Item], title: str) -> Iterator[Item]:
        with self._bar(title, len(items)) as update:
            for done, item in enumerate(items, 1):
                yield item
                update(done, f"{done} of {len(items)}")

    @contextmanager
    def step(
        self, title: str, name: str, members: int, epochs: int
    ) -> Iterator[Callable[[int], Watcher]]:
        note = "from checkpoint"  # unless an epoch is trained

        def watcher(member: int) -> Watcher:
            log = self._epoch_logger(f"{name}-{member + 1}", writers)

            def on_epoch(curve: Curve) -> None:
                nonlocal note
                note = f"validation loss {curve.validation_risk:.4f}"
                update(member * epochs + len(curve.epochs), note)
                log(curve)

            return on_epoch

        self.show((_ABOUT_THE_LOSS,) if self.keeps_bars else ())
        with self._bar(title, members * epochs, self.keeps_bars) as update, ExitStack() as writers:
            yield watcher
            update(members * epochs, note)

    def _epoch_logger(self, name: str, writers: ExitStack) -> Watcher:
        """Return a function that logs a curve's last epoch, until `writers` is closed."""
        if not self.logs:
            return lambda curve: None
        import tensorflow as tf

        folder = writers.enter_context(for_tensorflow(self.logs / name))
        writer = tf.summary.create_file_writer(folder)
        writers.callback(writer.close)

        def log(curve: Curve) -> None:
            with writer.as_default(len(curve.epochs)):
                for key, value in (curve.epochs[-1] | self._more_logs(curve)).items():
                    tf.summary.scalar(key, value)

        return log

    @contextmanager
    def _bar(self, title: str, total: int | None, keep: bool = False) -> Iterator[Callable]:
        """Show a bar. Yield a function that takes the amount done so far, and a note."""
        in_log = not self._console.is_terminal
        columns = "{task.fields[title]:<20}", BarColumn(), "{task.description}", TimeElapsedColumn()
        bar = rich.progress.Progress(
            *columns, console=self._console, transient=not keep, disable=self.quiet or in_log
        )
        task, last_line = bar.add_task("", total=total, title=title), time.monotonic()

        def write_line() -> None:
            state = bar.tasks[0]
            share = f"{state.percentage:.0f}%, " if total else ""
            self.say(f"{title}: {share}{state.description}, {state.elapsed:.0f} s")

        def update(done: int, note: str) -> None:
            nonlocal last_line
            bar.update(task, completed=done, description=note)
            if in_log and done != total and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                write_line()

        with bar:
            yield update
        if in_log and keep:
            write_line()
