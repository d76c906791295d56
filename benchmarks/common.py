"""Running the command as a user would, and keeping each result as it comes."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

PUBN = [sys.executable, "-m", "keras_pubn"]


def arguments(purpose: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=purpose)
    parser.add_argument("--data-dir", type=Path, help="as for pubn train")
    parser.add_argument("--tasks-dir", type=Path, help="holds a folder for each task")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    return parser


def timed(command: Sequence[Any]) -> dict[str, Any]:
    """A whole process's seconds, peak memory and output."""
    started = time.monotonic()
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {command}")
    seconds = round(time.monotonic() - started, 1)
    cost = {"seconds": seconds, "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1)}
    return cost | {"megabytes": usage.ru_maxrss >> 10, "output": output}


def remembered(path: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The figures kept at `path`, measured first if there are none."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
        print(path.stem, "done", file=sys.stderr, flush=True)
    return json.loads(path.read_text())


def train(folder: Path, *flags: Any, command: str = "train") -> dict[str, Any]:
    """A run's result.json, with the whole process's seconds and peak memory."""

    def measure() -> dict[str, Any]:
        cost = timed([*PUBN, command, *flags, "--out", folder, "--resume"])
        return json.loads((folder / "result.json").read_text()) | cost

    return remembered(folder.with_name(f"{folder.name}.json"), measure)


def markdown(rows: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([row.get(n, "") for n in names] for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"
