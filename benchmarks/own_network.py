"""The ConvNet example on the rows of `mnist_135`, written out as images, against true labels."""

import json
import os
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
from common import arguments, markdown, remembered, timed
from PIL import Image

from keras_pubn.config import make_config, read_config
from keras_pubn.data.readers.paper_sampling import draw_task
from keras_pubn.groups import GROUP_NAMES, Groups
from keras_pubn.runtime import load_tensorflow

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/images/own_network.py"
# Runs the example as it stands, and then says what it found.
RUNNER = """
import json, runpy, sys
replicas, sys.argv = int(sys.argv[1]), sys.argv[2:]
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * replicas)
devices = tf.config.list_logical_devices("CPU")
strategy = tf.distribute.MirroredStrategy(devices) if replicas > 1 else tf.distribute.get_strategy()
with strategy.scope():
    print(json.dumps(runpy.run_path(sys.argv[0])["fitted"].result))
"""


def pixels(source, rows):
    return np.concatenate([batch.inputs["pixels"] for batch in source(rows)])


def measure(
    seed: int, replicas: int, steps: list[int], folder: Path, data_dir: Path | None
) -> dict:
    """The example gets the rows that the paper trains and validates on, and splits them itself."""
    config = make_config(read_config("mnist_135") | {"data_dir": data_dir and str(data_dir)})
    task, test = draw_task(config, seed)
    given = Groups.union([task.fixed_fold.train, task.fixed_fold.validation])
    for name, rows in zip(GROUP_NAMES, given, strict=True):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for row, image in zip(rows, pixels(task.source, rows), strict=True):
            Image.fromarray(image[..., 0]).save(folder / name / f"{row}.png")
    with chdir(folder):
        cost = timed([sys.executable, "-c", RUNNER, replicas, EXAMPLE, os.curdir, *steps])
    result = json.loads(cost.pop("output").splitlines()[-1])
    load_tensorflow()
    import keras

    model = keras.saving.load_model(folder / "model.keras")
    flags = model.predict(pixels(test.source, None), 500, verbose=0)[:, 0] >= result["threshold"]

    def span(figure: dict, scale: int = 1) -> str:
        return "{:.3g} ({:.3g} to {:.3g})".format(
            *(scale * figure[k] for k in ("value", "low", "high"))
        )

    return {
        "Seed": seed,
        "Replicas": replicas,
        "Test error, %": round(100 * (flags != test.is_positive).mean(), 2),
        "Estimated error, %": span(result["estimated"]["error"], 100),
        "π (0.49)": span(result["prior"]),
        "ρ (0.30)": span(result["rho"]),
        **cost,
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--steps", type=int, nargs=1, default=[], help="default: the example's")
    options = parser.parse_args()
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # as docs/scale.md advises
    rows = []
    for seed in options.seeds:
        folder = options.out / "-".join(map(str, ["own", seed, options.replicas, *options.steps]))
        asked = (seed, options.replicas, options.steps, folder, options.data_dir)
        rows.append(remembered(folder.with_suffix(".json"), lambda asked=asked: measure(*asked)))
    print(markdown(rows))


if __name__ == "__main__":
    main()
