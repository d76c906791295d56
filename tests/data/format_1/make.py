"""Makes these fixtures. Run it with commit b56c660 only, on one thread, in an empty folder:

    PYTHONPATH=RELEASE:RELEASE/tests python make.py
    PYTHONPATH=RELEASE:RELEASE/tests python make.py encoders  # where that extra is installed

They stand for files that users hold: when a test of them fails, mend the code, not the fixture.
`programs/` holds that commit's docs/python.md examples and tuning/own_network.py, unchanged.
"""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from keras_pubn.checkpoint import Checkpoints
from PIL import Image
from samples import leads, messages, pooled

from keras_pubn.cli import main
from keras_pubn.runtime import load_tensorflow

WORDS = np.array(["no", "yes", ""])
SETTINGS = {"epochs": 3, "steps_per_epoch": 10, "width": 4, "folds": 1, "precision": "float32"}
SETTINGS |= {"learning_rate": 0.03, "sigma_learning_rate": 0.03}
SMALL = "--seed 1 --set " + " ".join(f"{key}={value}" for key, value in SETTINGS.items())
KNOWN = f"--prior 0.3 --rho 0.3 {SMALL} baselines=false"
IMAGES = f"train images.npz --sampling pooled {KNOWN} width=2 refine_rounds=0"
TEXT = f"train messages.csv --label label --type text=text {KNOWN}"
STEPS = f"points.npz {KNOWN} sparsity=0.0 checkpoint_seconds=0"
# Each run's command, and the new input that it scores.
RUNS = {
    "table": (f"train leads.csv --label status --id id {SMALL} folds=2", "new_leads.csv"),
    "text": (f"{TEXT} refine_rounds=1", "new_messages.csv"),
    "array": (f"train points.npz --threshold f1 {KNOWN} sparsity=0.02", "new_points.npz"),
    "image_compact": (f"{IMAGES} network=compact augmentation=photo", "new_images"),
    "image_shallow": (f"{IMAGES} network=shallow augmentation=warp", "new_images"),
    "image_convnet": (f"{IMAGES} network=paper_convnet augmentation=none", "new_images"),
}
ENCODER_RUNS = {
    "image_encoder": (f"{IMAGES} encoder=dinov2 image_size=28 width=16", "new_images"),
    "text_encoder": (f"{TEXT} encoder=bert refine_rounds=0", "new_messages.csv"),
}
# Each command, and the epochs after which it is stopped: in step 2, and in the second trial.
INTERRUPTED = {
    "interrupted_run": (f"train {STEPS}", 4),
    "interrupted_search": (f"tune {STEPS} search.space.tau=[0.5,0.9]", 7),
}


def pubn(command, status=0):
    assert main(command.split()) == status


def pictures(truth):
    """Positives are bright on top."""
    pixels = 40 * np.random.default_rng(len(truth)).integers(0, 2, (len(truth), 16, 16, 3), "uint8")
    pixels[truth, :6] += 60
    pixels[~truth, -6:] += 60
    return pixels


def write_inputs():
    leads(300).drop(columns="truth").to_csv("leads.csv", index=False)
    new = leads(20, seed=1).drop(columns=["truth", "status"])
    new.loc[0, "city"], new.loc[1, ["2nd score", "city", "class", "joined"]] = "Lima", None
    new.to_csv("new_leads.csv", index=False)
    x, y, truth = pooled(300)
    new_x, _, new_truth = pooled(8, seed=1)
    pd.DataFrame({"text": messages(300)[0], "label": WORDS[y]}).to_csv("messages.csv", index=False)
    texts = [*messages(8, seed=1)[0], "REFUND, Déjà!", "unheard of"]
    pd.DataFrame({"text": texts}).to_csv("new_messages.csv", index=False)
    np.savez("points.npz", x=x, y=WORDS[y])
    np.savez("new_points.npz", x=new_x)
    np.savez_compressed("images.npz", x=pictures(truth), y=WORDS[y])
    Path("new_images").mkdir()
    for number, pixels in enumerate(pictures(new_truth)):
        Image.fromarray(pixels).resize((16 + number, 16)).save(f"new_images/{number}.png")


def finish(name, command, new):
    pubn(f"{command} --out {name}")
    pubn(f"predict {name} {new} --out expected/{name}.csv")
    config = Path(name, "config.json")
    config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.rmtree(f"{name}/logs")  # TensorBoard names its files after the machine.
    if name != "table":
        Path(name, "report.html").unlink()


def interrupt(name, command, epochs):
    save, left = Checkpoints.save, list(range(epochs))

    def stopping(*arguments):
        save(*arguments)
        if not left.pop():
            raise KeyboardInterrupt

    with mock.patch.object(Checkpoints, "save", stopping):
        pubn(f"{command} --out {name}", status=130)
    shutil.rmtree(f"{name}/logs")
    shutil.copytree(name, "resumed")
    pubn(f"{command} --out resumed --resume")
    shutil.copy("resumed/scores.csv", f"expected/{name}.csv")
    shutil.rmtree("resumed")


def write_python_objects():
    from keras_pubn import PUbNClassifier, PUbNModel, Risk, interleave

    def network():
        layers = [keras.Input((2,)), keras.layers.Dense(4, "relu"), keras.layers.Dense(1)]
        return keras.Sequential(layers)

    (x, y, _), new_x = pooled(300), np.load("new_points.npz")["x"]
    frame, new_frame = pd.read_csv("leads.csv"), pd.read_csv("new_leads.csv")
    for name, own, rows, new in [
        ("frame", None, frame.drop(columns=["id", "status"]), new_frame),
        ("own_network", network(), x, new_x),
    ]:
        options = {"prior": 0.3, "rho": 0.3, "threshold": 0.4, "random_state": 1}
        estimator = PUbNClassifier(network=own, settings=SETTINGS, **options).fit(rows, y)
        Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        scores = {"probability": estimator.predict_proba(new)[:, 1]}
        scores["prediction"] = estimator.predict(new)
        pd.DataFrame(scores).to_csv(f"expected/{name}.csv", index=False)
    model = PUbNModel(network(), Risk("nnpnu", prior=0.3, gamma=0.4))
    model.compile(keras.optimizers.Adam(0.03))
    model.fit(interleave(x[y == 1], x, x[y == 0]), epochs=3, shuffle=False, verbose=0)
    model.save("pubn_model.keras")
    pd.DataFrame({"logit": np.ravel(model(new_x))}).to_csv("expected/pubn_model.csv", index=False)


def write_random_encoders():
    from keras_hub import models

    size = {"num_layers": 1, "num_heads": 2, "hidden_dim": 8, "intermediate_dim": 8}
    shapes = {"image_shape": (28, 28, 3), "position_embedding_shape": (28, 28)}
    models.DINOV2Backbone(patch_size=14, **size, **shapes).save_to_preset("dinov2")
    words = sorted(set(" ".join(messages(300)[0]).replace("déjà", "deja").split()))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    models.BertBackbone(len(words), max_sequence_length=256, **size).save_to_preset("bert")
    models.BertTokenizer(words, lowercase=True).save_to_preset("bert")


load_tensorflow()
import keras  # noqa: E402

keras.utils.set_random_seed(0)
if sys.argv[1:] == ["encoders"]:
    os.environ["PUBN_CACHE_DIR"] = "cache"
    write_random_encoders()
    for name, case in ENCODER_RUNS.items():
        finish(name, *case)
    for folder in ("dinov2", "bert", "cache"):
        shutil.rmtree(folder)
else:
    Path("expected").mkdir()
    write_inputs()
    for name, case in RUNS.items():
        finish(name, *case)
    for name, case in INTERRUPTED.items():
        interrupt(name, *case)
    write_python_objects()
    commands = {name: case[0] for name, case in (RUNS | ENCODER_RUNS | INTERRUPTED).items()}
    Path("commands.json").write_text(json.dumps(commands, indent=2) + "\n")
