"""The default recipe with one part taken out at a time, on held-out training rows."""

from pathlib import Path

import numpy as np
from common import arguments, markdown, train

FIRST_SEED = 200  # apart from the published seeds, and from those that chose the recipe
WITHOUT = {
    "self-training": "refine_rounds=0",
    "mixup": "mixup=0",
    "Muon": "optimizer=adamw",
    "pooling and the contrastive loss": "network=edges",
    "augmentation": "augmentation=none",
    "the wobble": "augmentation=warp",
    "the third convolution": "network=shallow",
}
# Each preset's seeds, budget and parts. CIFAR-10 gets about a third of its steps.
PLANS = {
    "cifar_mammals_bird_frog": (
        1,
        ["steps_per_epoch=80", "refine_rounds=4"],
        ["self-training", "mixup", "Muon", "pooling and the contrastive loss"],
    ),
    "mnist_135": (2, [], ["self-training", "augmentation", "the wobble", "the third convolution"]),
}


def errors(preset: str, seed: int, out: Path, data: list[object]) -> dict[str, float]:
    _, budget, parts = PLANS[preset]
    whole = out / f"ablation-{preset}-{seed}"
    settings = ["--set", "test_on=holdout", "baselines=false", *budget]
    runs = {"nothing": train(whole, "--config", preset, "--seed", seed, *data, *settings)}
    for part in parts:
        # The saved config holds every setting, so that no other default moves with this one.
        flags = ["--config", whole / "config.json", *data, "--set", WITHOUT[part]]
        runs[part] = train(out / f"{whole.name}-{WITHOUT[part]}", *flags)
    return {part: 100 * run["test"]["error"] for part, run in runs.items()}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--presets", nargs="*", default=list(PLANS), choices=list(PLANS))
    options = parser.parse_args()
    data = ["--data-dir", options.data_dir] if options.data_dir else []
    rows = {part: {"Without": part} for part in ["nothing", *WITHOUT]}
    for preset in options.presets:
        seeds = FIRST_SEED + np.arange(PLANS[preset][0])
        runs = [errors(preset, seed, options.out, data) for seed in seeds]
        for part in runs[0]:
            rows[part][f"`{preset}`"] = ", ".join(f"{run[part]:.2f}" for run in runs)
    print(markdown(list(rows.values())))


if __name__ == "__main__":
    main()
