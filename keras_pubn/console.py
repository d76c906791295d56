"""What a run shows while it works: lines, progress bars and TensorBoard logs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import rich.console
import rich.progress
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn

from keras_pubn.findings import Finding, Findings
from keras_pubn.progress import Curve, Item, Progress, Rows, Watcher
from keras_pubn.windows import for_tensorflow


@dataclass
class Console(Progress):
    quiet: bool = False
    logs: Path | None = None
    stderr: bool = False
    keeps_bars: bool = True
    _shown: set[Finding] = field(default_factory=set)
    _more_logs: Callable[[Curve], dict[str, float]] | None = None

    def __post_init__(self) -> None:
        self._console = rich.console.Console(
            quiet=self.quiet, stderr=self.stderr, markup=False, highlight=False, emoji=False
        )

    def log_also(self, figures: Callable[[Curve], dict[str, float]]) -> None:
        self._more_logs = figures

    def fleeting(self) -> "Console":
        return Console(self.quiet, keeps_bars=False)

    def say(self, line: str, style: str | None = None) -> None:
        printable = "".join(c if c.isprintable() or c == "\n" else " " for c in line)
        self._console.print(printable, style=style, soft_wrap=True)

    def show(self, findings: Findings, repeat_warnings: bool = False) -> None:
        for finding in findings:
            if finding not in self._shown or (repeat_warnings and finding.is_warning):
                self._shown.add(finding)
                label, style = ("Warning", "yellow") if finding.is_warning else ("Note", "dim")
                self.say(f"{label}: {finding.message}", style)

    def _progress(self, transient: bool = False) -> rich.progress.Progress:
        columns = (
            TextColumn("{task.description:<20}"),
            BarColumn(20),
            TextColumn("{task.fields[note]}"),
        )
        hidden = self.quiet or (transient and not self._console.is_terminal)
        return rich.progress.Progress(
            *columns,
            TimeElapsedColumn(),
            console=self._console,
            transient=transient,
            disable=hidden,
        )

    def rows(self, batches: Iterable[Rows], title: str, total: int | None = None) -> Iterator[Rows]:
        with self._progress(transient=True) as progress:
            bar, done = progress.add_task(title, total=total, note=""), 0
            for batch in batches:
                yield batch
                done += len(batch)
                progress.update(bar, completed=done, note=f"{done:,} rows")

    def counted(self, items: Sequence[Item], title: str) -> Iterator[Item]:
        with self._progress(transient=True) as progress:
            bar = progress.add_task(title, total=len(items), note="")
            for item in items:
                yield item
                progress.advance(bar)

    @contextmanager
    def step(
        self, title: str, name: str, members: int, epochs: int
    ) -> Iterator[Callable[[int], Watcher]]:
        import tensorflow as tf

        with self._progress(transient=not self.keeps_bars) as progress, ExitStack() as writers:
            bar = progress.add_task(title, total=members * epochs, note="")

            def watcher(member: int) -> Watcher:
                writer = None
                if self.logs:
                    logs = writers.enter_context(for_tensorflow(self.logs / f"{name}-{member + 1}"))
                    writer = tf.summary.create_file_writer(logs)
                    writers.callback(writer.close)

                def on_epoch(curve: Curve) -> None:
                    note = f"validation risk {curve.validation_risk:7.4f}"
                    progress.update(bar, completed=member * epochs + len(curve.epochs), note=note)
                    if writer:
                        more = self._more_logs(curve) if self._more_logs else {}
                        with writer.as_default(len(curve.epochs)):
                            for key, value in (curve.epochs[-1] | more).items():
                                tf.summary.scalar(key, value)

                return on_epoch

            yield watcher
            note = progress.tasks[0].fields["note"] or "from checkpoint"
            progress.update(bar, completed=members * epochs, note=note)
