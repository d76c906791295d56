"""How the files beside this one were made, with run format 4. Never make them again."""

import shutil
from pathlib import Path

import numpy as np

from keras_pubn.cli import main

SETTINGS = "augmentation=photo width=2 epochs=1 steps_per_epoch=8 folds=1 refine_rounds=1"

pixels = np.random.default_rng(0).integers(0, 256, (86, 16, 16, 3), "uint8")
pixels[:40, :8] //= 4
np.savez("photos.npz", positive=pixels[:20], unlabeled=pixels[20:80])
np.savez_compressed("new.npz", x=pixels[::15])
assert main(f"train photos.npz --prior 0.3 --out run --set {SETTINGS}".split()) == 0
assert main(["predict", "run", "new.npz", "--out", "expected.csv"]) == 0

Path("photos.npz").unlink()
for path in Path("run").iterdir():
    if path.name not in ("config.json", "result.json", "model.keras"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
for path in Path("run").glob("*.json"):
    path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
