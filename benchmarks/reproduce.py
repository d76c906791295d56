"""Reproduce the paper's table. Stop it at any time: the same command goes on where it was."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import PUBN, arguments, markdown, timed
from matplotlib.figure import Figure

# Test error in percent, mean and sd, from Hsieh, Niu and Sugiyama (2019).
PUBLISHED = json.loads(Path(__file__).with_name("published.json").read_text())
ENCODERS = {"cifar": "dinov2-small", "news": "all-MiniLM-L6-v2"}
DEFAULT_SEEDS = range(51, 54)
ENCODER_SEEDS = {"news": range(3), "cifar": range(2)}
PARTS = ["paper", "default", "encoder", "methods"]


class Cell(NamedTuple):
    part: str
    preset: str
    method: str
    variant: str  # "paper", "default" or "encoder"
    seeds: range

    @property
    def folder(self) -> str:
        """Of the comparison that it is a part of."""
        return f"{self.preset}-{self.part}"


def family(preset: str) -> str:
    return preset.partition("_")[0]


def cells() -> list[Cell]:
    found = []
    for preset, methods in PUBLISHED.items():
        kind = family(preset)
        found.append(Cell("default", preset, "pubn", "default", DEFAULT_SEEDS))
        if kind in ENCODERS:
            found.append(Cell("encoder", preset, "pubn", "encoder", ENCODER_SEEDS[kind]))
        for method in methods:
            if kind == "mnist":
                seeds = range(101, 104 if preset == "mnist_135" else 103)
                found.append(Cell("paper", preset, method, "paper", seeds))
            else:
                # Every method under one recipe. From scratch, CIFAR-10 would take hours.
                variant = "encoder" if kind == "cifar" else "default"
                found.append(Cell("methods", preset, method, variant, range(1)))
    return found


def flags(together: list[Cell]) -> list[object]:
    """Of `pubn compare`, for cells that differ in their method alone."""
    cell = together[0]
    extra = {
        "paper": ["--recipe", "paper"],
        "encoder": ["--encoder", ENCODERS.get(family(cell.preset))],
    }
    chosen = ["--config", cell.preset, "--methods", *(one.method for one in together)]
    return [*chosen, "--seeds", *cell.seeds, *extra.get(cell.variant, [])]


def results(cell: Cell, out: Path) -> tuple[np.ndarray, np.ndarray]:
    """Test errors in percent and seconds, if the comparison is finished."""
    if not (path := out / cell.folder / "comparison.csv").exists():
        return np.empty(0), np.empty(0)
    runs = pd.read_csv(path).query("method == @cell.method")
    return 100 * runs["error"].to_numpy(), runs["seconds"].to_numpy()


def figure(cell: Cell, out: Path, with_time: bool = True) -> str:
    errors, seconds = results(cell, out)
    if not len(errors):
        return "not run"
    spread = f" ± {errors.std(ddof=1):.2f}" if len(errors) > 2 else ""
    return f"{errors.mean():.2f}{spread}" + (f" ({seconds.mean():.0f} s)" if with_time else "")


def tables(out: Path) -> str:
    def published(cell: Cell) -> str:
        return "{:.2f} ± {:.2f}".format(*PUBLISHED[cell.preset][cell.method])

    main, methods, paper = {}, {}, []
    for cell in cells():
        row = {"Setting": f"`{cell.preset}`"}
        if cell.part == "paper":
            row |= {"Method": cell.method, "Paper": published(cell), "Seeds": len(cell.seeds)}
            paper.append(row | {"`--recipe paper`": figure(cell, out, with_time=False)})
        elif cell.part == "methods":
            column = "nnpu or nnpnu" if cell.method.startswith("nn") else cell.method
            row |= {"Recipe": cell.variant}
            methods.setdefault(cell.preset, row)[column] = figure(cell, out, with_time=False)
        else:
            row |= {"Paper": published(cell)}
            main.setdefault(cell.preset, row)[cell.part.title()] = figure(cell, out)
    return "\n".join(map(markdown, [list(main.values()), paper, list(methods.values())]))


def chart(out: Path) -> None:
    bars = {"Paper (2019)": {preset: row["pubn"][0] for preset, row in PUBLISHED.items()}}
    for part, label in (("default", "Default recipe"), ("encoder", "With --encoder")):
        errors = {cell.preset: results(cell, out)[0] for cell in cells() if cell.part == part}
        bars[label] = {preset: e.mean() for preset, e in errors.items() if len(e)}
    picture = Figure(figsize=(8, 5.5), layout="constrained")
    axis, presets = picture.subplots(), list(PUBLISHED)
    for at, (label, color) in enumerate(zip(bars, ["#9ca3af", "#1f6fb2", "#d9730d"], strict=True)):
        places = [presets.index(preset) + (at - 1) * 0.28 for preset in bars[label]]
        drawn = axis.barh(places, list(bars[label].values()), 0.28, label=label, color=color)
        axis.bar_label(drawn, fmt="%.1f", padding=2, fontsize=7)
    axis.set(yticks=range(len(presets)), yticklabels=presets, xlabel="PUbN's test error, %")
    axis.set_ylim(len(presets) - 0.5, -0.6)
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False)
    picture.savefig(out / "table.png", dpi=110)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="*", default=PARTS, choices=PARTS)
    parser.add_argument("--only", default="", help="a prefix of the presets to run")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, on one thread each")
    options = parser.parse_args()
    if options.jobs > 1:
        for name in ("TF_NUM_INTRAOP", "TF_NUM_INTEROP", "OMP_NUM", "OPENBLAS_NUM"):
            os.environ[f"{name}_THREADS"] = "1"
    data = ["--data-dir", options.data_dir] if options.data_dir else []
    wanted = [c for c in cells() if c.part in options.parts and c.preset.startswith(options.only)]

    def compare(folder: str) -> None:
        own = flags([cell for cell in wanted if cell.folder == folder])
        timed([*PUBN, "compare", *own, *data, "--out", options.out / folder, "--resume"])

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(compare, dict.fromkeys(cell.folder for cell in wanted)))
    print(tables(options.out))
    chart(options.out)


if __name__ == "__main__":
    main()
