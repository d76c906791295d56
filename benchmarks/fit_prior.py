"""Simulates half-labeled tables, and fits every number of keras_pubn/estimates/prior.npz to them.

It also fits priors that each lack a quarter of the tables. They show how much too sure the
networks are, and `estimates.py` measures with them.
Develop on seeds under 100.
"""

import pickle
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments
from scipy.special import expit, ndtr, softmax
from simulate import MADE_UP, examples_of

from keras_pubn.estimates import learned_prior
from keras_pubn.estimates.learned_prior import COMPONENTS, MECHANISMS, OUTPUTS
from keras_pubn.runtime import load_tensorflow

_MEMBERS, _HIDDEN, _STEPS, _BATCH = 6, 48, 1500, 256
_NOISE = 0.2  # on the standardised inputs
_DECAY, _SKIP_DECAY, _MECHANISM_DECAY = 0.008, 0.2, 0.003
_GAIN_UNIT, _GAIN_LOSS = 5, 0.3  # points of average precision, and the weight of that error
# Three beliefs beyond the draws. Tables with most positives found count up to 2.5 times, so that
# the count covers there too. Tables with clean classes count 3 times, unless labeled unevenly.
# Labeled rows that look like a random sample get 12 times the odds of being one.
_FOUND_WEIGHT, _CLEAN_WEIGHT, _RANDOM_ODDS = 1.5, 3, 12
_CLEAN = 88  # the list's average precision
# A network is surer on the tables that it learned from than it should be on others.
_WIDENINGS = np.linspace(1, 1.5, 11)
_QUARTERS = 4


def held_out_file(folder: Path, name: str) -> Path:
    """The prior that has not seen that table."""
    return folder / f"prior-{zlib.crc32(name.encode()) % _QUARTERS}.npz"


def fit(examples: list[dict], seed: int = 0) -> dict[str, np.ndarray]:
    """The contents of prior.npz."""
    summaries = pd.DataFrame([one["evidence"].summaries for one in examples])
    fitted = {
        "names": np.array(summaries.columns, str),
        "range": summaries.quantile([0.002, 0.998]).to_numpy(),
        "mean": summaries.mean().to_numpy(),
        "sd": summaries.std().to_numpy(),
    }
    data = {
        "inputs": [learned_prior.inputs_of(one["evidence"], fitted) for one in examples],
        "estimates": [(one["evidence"].if_scar, one["evidence"].if_checked) for one in examples],
        "is_true": [MECHANISMS.index(one["mechanism"]) == COMPONENTS for one in examples],
        "weight": [_weight(one) for one in examples],
        **{key: [one[key] for one in examples] for key in ("curve", "variances", "gains")},
    }
    data = {key: np.array(values, "float32") for key, values in data.items()}
    members = [_train(data, np.random.default_rng([seed, n])) for n in range(_MEMBERS)]
    stacked = {name: np.stack([own[name] for own in members]) for name in members[0]}
    return fitted | stacked | {"layers": np.array(list(stacked))}


def _weight(example):
    positives, _, unlabeled = example["evidence"].sizes
    found = positives / (positives + unlabeled * expit(example["curve"][0]))
    is_clean = example["precision"] > _CLEAN and example["mechanism"] != "uneven"
    weight = 1 + _FOUND_WEIGHT * found**2 * example["evidence"].pooled
    return weight * (_CLEAN_WEIGHT if is_clean else 1)


def _loss(mixture, batch):
    """The negative log-likelihood of the mechanism and the curve, and the error of the gains."""
    import tensorflow as tf

    def log_density(error, sd, variance):  # The truth itself shows the curve only so well.
        return -(error**2 / (sd**2 + variance) + tf.math.log(sd**2 + variance)) / 2

    curve, variances = batch["curve"][:, None], batch["variances"][:, None]
    off = curve[..., 0] - mixture.level
    slopes = mixture.slopes + mixture.slopes_by_level * off[..., None]
    of_slopes = log_density(curve[..., 1:] - slopes, mixture.slopes_sd, variances[..., 1:])
    of_mechanism = tf.nn.log_softmax(mixture.log_weight) - 1e4 * (1 - batch["is_true"])
    of_level = of_mechanism + log_density(off, mixture.level_sd, variances[..., 0])
    of_curve = of_level + tf.reduce_sum(of_slopes, 2)
    fit = tf.reduce_logsumexp(of_mechanism, 1) + tf.reduce_logsumexp(of_curve, 1)
    missed = tf.reduce_mean((mixture.gains - batch["gains"][:, None] / _GAIN_UNIT) ** 2, 2)
    missed = tf.reduce_sum(missed * batch["is_true"], 1)
    return tf.reduce_mean(_GAIN_LOSS * missed - fit)


def _train(data, rng):
    load_tensorflow()
    import keras
    import tensorflow as tf

    width, outputs = data["inputs"].shape[1], len(COMPONENTS) * OUTPUTS
    start = {
        "first": rng.normal(0, 0.5 / width**0.5, (width, _HIDDEN)),
        "first_bias": rng.normal(0, 0.3, _HIDDEN),
        "second": rng.normal(0, _HIDDEN**-0.5, (_HIDDEN, _HIDDEN)),
        "second_bias": np.zeros(_HIDDEN),
        "last": rng.normal(0, 0.02, (_HIDDEN, outputs)),
        "skip": np.zeros((width, outputs)),
        "last_bias": rng.normal(0, 0.3, outputs),
    }
    weights = {name: tf.Variable(value, dtype="float32") for name, value in start.items()}
    decays = {"first": _DECAY, "second": _DECAY, "last": _DECAY}
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(6e-3, _STEPS))
    optimizer.build(list(weights.values()))

    @tf.function(jit_compile=True)
    def step(batch):
        with tf.GradientTape() as tape:
            loss = _loss(
                learned_prior.network(weights, batch["inputs"], batch["estimates"], tf), batch
            )
            loss += sum(decay * tf.reduce_sum(weights[name] ** 2) for name, decay in decays.items())
            skip = tf.reshape(weights["skip"], (width, -1, OUTPUTS)) ** 2
            loss += _SKIP_DECAY * tf.reduce_sum(skip[..., 1:]) + _MECHANISM_DECAY * tf.reduce_sum(
                skip[..., 0]
            )
        optimizer.apply(tape.gradient(loss, list(weights.values())))

    chances = data["weight"].astype(float) / data["weight"].sum(dtype=float)
    for _ in range(_STEPS):
        rows = rng.choice(len(chances), _BATCH, p=chances)
        batch = {key: values[rows] for key, values in data.items()}
        batch["inputs"] += _NOISE * rng.standard_normal(batch["inputs"].shape, "float32")
        step(batch)
    return {name: variable.numpy() for name, variable in weights.items()}


def adjusted(fitted, widening):
    """With wider Gaussians, and with the belief in random samples."""
    bias = fitted["last_bias"].reshape(-1, len(COMPONENTS), OUTPUTS).copy()
    bias[..., [2, 9, 10, 11]] += np.log(widening)
    bias[:, MECHANISMS.index("random") == COMPONENTS, 0] += np.log(_RANDOM_ODDS)
    return fitted | {"last_bias": bias.reshape(len(bias), -1)}


def coverage(fitted, example):
    """Whether the 90% interval of the level holds the truth."""
    mixture = learned_prior.predict(example["evidence"], fitted)
    sd = np.sqrt(mixture.level_sd**2 + example["variances"][0])
    below = softmax(mixture.log_weight) @ ndtr((example["curve"][0] - mixture.level) / sd)
    return 0.05 < below < 0.95


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--tables-dir", type=Path, required=True, help="holds NAME.csv.gz")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4, 5, 20, 21])
    options, examples = parser.parse_args(), []
    names = sorted(path.name[:-7] for path in options.tables_dir.glob("*.csv.gz")) + MADE_UP
    options.out.mkdir(parents=True, exist_ok=True)
    for seed in options.seeds:
        for name in names:
            if not (kept := options.out / f"examples-{name}-{seed}.pickle").exists():
                kept.write_bytes(pickle.dumps([*examples_of(options.tables_dir, name, seed)]))
            examples += pickle.loads(kept.read_bytes())
    files = [held_out_file(options.out, one["name"]) for one in examples]
    without = {
        path: fit([one for one, own in zip(examples, files, strict=True) if own != path])
        for path in sorted(set(files))
    }
    for widening in _WIDENINGS:
        wider = {path: adjusted(fitted, widening) for path, fitted in without.items()}
        pairs = [p for p in zip(files, examples, strict=True) if p[1]["name"] not in MADE_UP]
        if (covered := np.mean([coverage(wider[path], one) for path, one in pairs])) >= 0.9:
            break
    for path, fitted in (wider | {learned_prior.FILE: adjusted(fit(examples), widening)}).items():
        np.savez(path, **fitted)
    print(f"{len(examples):,} situations. Widened by {widening:.2f}, it covers {covered:.1%}.")


if __name__ == "__main__":
    main()
