"""How the files beside this one were made, with release 0.2.0. Never make them again."""

import shutil
from pathlib import Path

from keras_pubn.cli import main

COMMAND = (
    "train ../format_1/images.npz --sampling pooled --prior 0.3 --rho 0.3 --seed 1 "
    "--set epochs=3 steps_per_epoch=20 width=2 folds=1 precision=float32 baselines=false "
    "refine_rounds=1"
)
for network, augmentation in {"edges": "photo", "edges_dense": "shift", "strokes": "bend"}.items():
    assert main(f"{COMMAND} augmentation={augmentation} --out {network}".split()) == 0
    assert main(f"predict {network} ../format_1/new_images --out {network}.csv".split()) == 0
    for folder in ("logs", "review"):
        shutil.rmtree(Path(network, folder))
    for name in ("report.html", "ranked.csv"):
        Path(network, name).unlink()
for path in Path().rglob("*.json"):
    path.write_text(path.read_text().replace(f"{Path.cwd().parent}/", "../"))
