"""Named data sets, the paper's protocol and its networks."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from samples import result_of, scores_of
from tensorflow.core.util.event_pb2 import Event

from keras_pubn.cli.flags import configure
from keras_pubn.config import make_config
from keras_pubn.data.readers.paper_sampling import draw_task
from keras_pubn.errors import PUbNError
from keras_pubn.scoring.scorer import load_scorer

TOY = {
    "dataset": "toy",
    "positive_classes": ["0"],
    "negative_weights": {"1": 3, "2": 1},
    "positive_count": 40,
    "negative_count": 40,
    "unlabeled_count": 100,
    "prior": 0.25,
    "rho": 0.3,
}


def pictures(shape, count=900):
    classes = np.arange(count) % 4
    noise = np.random.default_rng(0).integers(0, 60, (count, *shape))
    return (noise + 60 * classes.reshape(-1, *[1] * len(shape))).astype("uint8"), classes


def flags(**settings):
    return [
        "--data-dir",
        ".",
        "--set",
        *(f"{k}={json.dumps(v)}" for k, v in (TOY | settings).items()),
    ]


def test_draws_are_biased_as_asked_and_keep_to_their_side_of_the_cut(tmp_path):
    x, y = pictures((8, 8), 6000)
    np.savez(tmp_path / "toy.npz", x_train=x, y_train=y, x_test=x[:8], y_test=y[:8])
    task, test = draw_task(make_config(TOY | {"data_dir": str(tmp_path), "negative_count": 400}), 0)
    classes = np.concatenate([b.inputs["pixels"][:, 0, 0, 0] // 60 for b in task.source(None)])
    fold = task.fixed_fold
    assert set(classes[fold.train.positive]) == {0}
    assert np.bincount(classes[fold.train.negative], minlength=4) / 400 == pytest.approx(
        [0, 0.75, 0.25, 0], abs=0.07
    )
    assert [len(rows) for rows in fold.validation] == [8, 80, 20]
    parts = [part.rows() for part in (fold.train, fold.validation, fold.holdout)]
    assert len(np.unique(np.concatenate(parts))) == sum(map(len, parts))
    assert test.is_positive.tolist() == [True, False, False, False] * 2


def test_every_row_before_the_cut_can_be_unlabeled(tmp_path):
    x, y = pictures((5,), 5000)
    np.savez(tmp_path / "toy.npz", x_train=x, y_train=y, x_test=x[:8], y_test=y[:8])
    settings = TOY | {"data_dir": str(tmp_path), "cut": 4000}
    fold = draw_task(make_config(settings | {"unlabeled_count": 4000}), 0)[0].fixed_fold
    parts = [part.unlabeled for part in (fold.train, fold.validation, fold.holdout)]
    assert [len(rows) for rows in parts] == [4000, 500, 500]
    assert len(np.unique(np.concatenate(parts))) == 5000
    with pytest.raises(PUbNError, match="only 4,000 exist before the cut"):
        draw_task(make_config(settings | {"unlabeled_count": 4001}), 0)


def test_prior_and_rho_follow_the_chosen_classes(tmp_path):
    x, y = pictures((5,), 6000)
    np.savez(tmp_path / "toy.npz", x_train=x, y_train=y, x_test=x[:8], y_test=y[:8])
    (tmp_path / "toy.json").write_text(json.dumps(TOY | {"data_dir": str(tmp_path)}))

    def shares(*settings):
        config = configure({"config": str(tmp_path / "toy.json"), "set": settings}).config
        config = config.with_defaults(**draw_task(config, 0)[0].known_shares)
        return config.prior, config.rho

    assert shares() == (0.25, 0.3)
    assert shares('positive_classes=["0","3"]') == (0.5, 0.3)
    assert shares('positive_classes=["0","3"]', "prior=null") == (None, 0.3)
    assert shares('negative_weights={"1":4,"2":1}') == (0.25, 0.31)  # all of class 1 is 4/5 of bN
    assert shares("negative_weights={}") == (0.25, 0)


def test_tfds_loads_a_local_data_set_and_passes_over_hidden_labels(tmp_path):
    x, y = pictures((8, 8, 1))
    rows = tf.data.Dataset.from_tensor_slices({"image": x, "label": y})
    hidden = rows.map(lambda row: row | {"label": tf.constant(-1, "int64")})
    features = {
        "image": tfds.features.Image(shape=(8, 8, 1)),
        "label": tfds.features.ClassLabel(names=list("abcd")),
    }
    tfds.dataset_builders.store_as_tfds_dataset(
        "toy",
        "1.0.0",
        tfds.features.FeaturesDict(features),
        {"train": rows.take(900), "validation": rows.take(40), "test": hidden.take(20)},
        data_dir=tmp_path,
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )
    named = {"data_dir": str(tmp_path), "positive_classes": ["a"], "negative_weights": {"b": 1}}
    task, test = draw_task(make_config(TOY | named), 0)
    assert all(b.inputs["pixels"].max() < 60 for b in task.source(task.groups.positive))
    assert test.is_positive.sum() == 10


@pytest.mark.parametrize(
    ("preset", "fetch"),
    [
        ("mnist_135", "tensorflow_datasets.builder"),
        ("news_sci", "sklearn.datasets.fetch_20newsgroups"),
    ],
)
def test_a_failed_download_points_to_data_dir(pubn, monkeypatch, preset, fetch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(fetch, offline)
    error = pubn("train", "--config", preset, "--data-dir", ".", status=2).err
    assert "no route" in error and "--data-dir DIR" in error


@pytest.mark.parametrize(
    ("first", "said"),
    [(tfds.features.Text(), "not one of images"), (tfds.features.Image(), "no route")],
)
def test_only_image_classification_is_downloaded(pubn, monkeypatch, first, said):
    features = tfds.features.FeaturesDict(
        {"x": first, "y": tfds.features.ClassLabel(names=["a", "b"])}
    )
    info = mock.Mock(features=features, supervised_keys=("x", "y"))
    monkeypatch.setattr(tfds, "builder", mock.Mock(return_value=mock.Mock(info=info)))
    monkeypatch.setattr(tfds, "load", mock.Mock(side_effect=ConnectionError("no route")))
    assert said in pubn("train", "--config", "mnist_135", "--data-dir", ".", status=2).err
    assert tfds.load.called == (said == "no route")


@pytest.mark.parametrize(
    ("shape", "parameters"), [((28, 28), 7_871), ((8, 8, 3), 11_166_529), ((5,), 93_901)]
)
def test_the_papers_networks_train(pubn, shape, parameters):
    x, y = pictures(shape)
    np.savez("toy.npz", x_train=x, y_train=y, x_test=x[:8], y_test=y[:8])
    settings = flags(epochs=1, steps_per_epoch=2, unlabeled_batch=10)
    pubn("train", "--recipe", "paper", "--method", "nnpnu", "--out", "run", *settings)
    network = load_scorer("run/model.keras").networks[0]
    assert network(
        {k: np.zeros((1, *v.shape[1:]), v.dtype) for k, v in network.input.items()}
    ).shape == (1, 1)
    assert sum(np.prod(weight.shape) for weight in network.trainable_weights) == parameters


def logged_test_errors(folder):
    events = tf.data.TFRecordDataset([str(path) for path in Path(folder).glob("events.*")])
    values = (v for event in events for v in Event.FromString(event.numpy()).summary.value)
    return [tf.make_ndarray(value.tensor) for value in values if value.tag == "test_error"]


def test_the_test_error_can_be_logged_by_epoch_and_cannot_change_the_model(pubn):
    x, y = pictures((5,))
    settings = flags(epochs=3, steps_per_epoch=30, learner="network", baselines=False)
    runs = [("plain", y, "false"), ("true", y, "true"), ("false", (y + 1) % 4, "true")]
    for run, labels, logs in runs:
        np.savez("toy.npz", x_train=x, y_train=y, x_test=x, y_test=labels)
        pubn("train", "--out", run, *settings, f"log_test_error={logs}")
    assert scores_of("plain").equals(scores_of("true"))
    assert scores_of("plain").equals(scores_of("false"))
    assert result_of("true")["test"]["error"] < 0.1 < result_of("false")["test"]["error"]
    true, false = (logged_test_errors(f"{run}/logs/pubn-1") for run in ("true", "false"))
    assert len(true) == 3 and true[-1] < 0.1 and false[-1] > 0.4
    assert not logged_test_errors("plain/logs/pubn-1") + logged_test_errors("true/logs/sigma-1")


def test_only_a_named_data_set_has_a_test_error_to_log():
    with pytest.raises(PUbNError, match="needs the test rows of a named dataset"):
        make_config({"input": "leads.csv", "log_test_error": True})


def test_xla_on_the_papers_convnet_is_refused(pubn):
    x, y = pictures((28, 28))
    np.savez("toy.npz", x_train=x, y_train=y, x_test=x[:8], y_test=y[:8])
    assert (
        "Leave xla=true out" in pubn("train", "--recipe", "paper", *flags(xla=True), status=2).err
    )


def test_the_network_for_photos_self_trains_and_is_saved_and_exported(pubn):
    x, y = pictures((12, 12, 3))
    np.savez("toy.npz", x_train=x, y_train=y, x_test=x[:40], y_test=y[:40])
    np.savez("new.npz", x=x[:40])
    short = {"epochs": 1, "steps_per_epoch": 30, "refine_rounds": 1, "baselines": False}
    settings = flags(augmentation="photo", width=4, unlabeled_batch=9, **short)
    pubn("train", "--method", "nnpu", "--out", "run", *settings)
    pubn("predict", "run", "new.npz", "--out", "new.csv")
    pubn("export", "run", "--out", "served")
    errors = scores_of("new.csv").prediction != (y[:40] == 0)
    assert errors.mean() == result_of("run")["test"]["error"] < 0.25
