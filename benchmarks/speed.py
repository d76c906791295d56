"""Whole processes on mnist_135, side by side: a PyTorch loop, the paper recipe, a short run."""

import functools
import json
import sys
from pathlib import Path

import numpy as np
from common import arguments, markdown, remembered, timed, train

# The default recipe, cut down to find how soon it passes the paper's error.
SHORT = [
    "epochs=3",
    "steps_per_epoch=100",
    "refine_rounds=0",
    "augmentation=warp",
    "baselines=false",
]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    options, runs = parser.parse_args(), {}
    loop = [
        sys.executable,
        Path(__file__).with_name("pytorch_loop.py"),
        options.data_dir / "mnist.npz",
    ]
    for seed in range(options.seeds):
        cost = remembered(
            options.out / f"speed-torch-{seed}.json", functools.partial(timed, [*loop, seed])
        )
        runs.setdefault("PyTorch loop", []).append(
            [cost["seconds"], json.loads(cost["output"])["error"]]
        )
        data = ["--config", "mnist_135", "--data-dir", options.data_dir, "--seed", seed]
        variants = {"paper": ["--recipe", "paper"], "short": ["--set", *SHORT], "default": []}
        for name, flags in variants.items():
            result = train(options.out / f"speed-{name}-{seed}", *data, *flags)
            runs.setdefault(name, []).append([result["seconds"], result["test"]["error"]])
    means = {name: np.mean(values, axis=0) for name, values in runs.items()}
    print(
        markdown(
            [
                {"Run": n, "Seconds": f"{s:.0f}", "Test error": f"{100 * e:.2f}"}
                for n, (s, e) in means.items()
            ]
        )
    )


if __name__ == "__main__":
    main()
