"""`predict`, `evaluate` and `export`, for every kind of input."""

import base64
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from clients import ROUTE, client_of
from samples import (
    KNOWN_SHARES,
    NETWORK,
    QUICK,
    leads,
    messages,
    pooled,
    result_of,
    scores_of,
    write_photos,
)

from keras_pubn.method.risks import METHODS
from keras_pubn.scoring.scorer import load_scorer

DATA = Path(__file__).parents[1] / "data"
SAVED = DATA / "saved_run_1"


def as_strings(value):
    if isinstance(value, list):
        return list(map(as_strings, value))
    return "" if pd.isna(value) else str(value)


def image_instances(folder):
    contents = (path.read_bytes() for path in sorted(Path(folder).iterdir()))
    return [{"image_bytes": {"b64": base64.b64encode(one).decode()}} for one in contents]


def assert_served_alike(pubn, *cases):
    """Exports agree with `predict`, in one fresh process that cannot import this package.

    Each case is a run, an input for `predict`, and the same rows as a request's instances.
    """
    requests, expected = [], []
    for run, path, instances in cases:
        pubn("predict", run, path, "--out", "predicted.csv")
        expected.append(scores_of("predicted.csv"))
        folder = Path(pubn("export", run, "--out", "serving").out.split()[-1])
        example = json.loads((folder / "example_request.json").read_text())["instances"]
        requests.append([str(folder), instances + example])
        if (folder / "example_strings.json").exists():
            example = json.loads((folder / "example_strings.json").read_text())
            strings = [{name: as_strings(v) for name, v in row.items()} for row in instances]
            requests.append(
                [str(folder), strings + example["instances"], example["signature_name"]]
            )
            expected.append(expected[-1])
    command = [sys.executable, Path(__file__).with_name("serve.py")]
    served = subprocess.run(command, input=json.dumps(requests), capture_output=True, text=True)
    assert served.returncode == 0, served.stderr[-2000:]
    for answer, scores in zip(json.loads(served.stdout), expected, strict=True):
        assert not any(answer.get("unreadable", []))
        np.testing.assert_allclose(answer["probability"][:-1], scores.probability, atol=1e-4)
        assert answer["prediction"][:-1] == scores.prediction.tolist()
        assert np.ptp(scores.probability) > 0.01


def assert_answered_alike(pubn, run, path, instances, *bad_ones):
    """The server, which scores with an export, agrees with `predict` and names each bad row."""
    pubn("predict", run, path, "--out", "predicted.csv")
    client, scores = client_of(run), scores_of("predicted.csv")
    answer = pd.DataFrame(client.post(ROUTE, json={"instances": instances}).json["predictions"])
    np.testing.assert_allclose(answer.probability, scores.probability, atol=1e-4)
    assert answer.prediction.tolist() == scores.prediction.tolist()
    assert 0 < scores.prediction.mean() < 1
    for bad in bad_ones:
        refusal = client.post(ROUTE, json={"instances": [instances[0], bad]})
        assert refusal.status_code == 400 and "row 2" in refusal.json["error"]


def test_exports_of_every_kind_of_input_and_layer_run_without_this_package(pubn):
    def table(folder, path):
        names = load_scorer(folder / "model.keras").preprocessor.schema.input_names()
        new = pd.read_csv(path)[list(names)].rename(columns=names)
        texts = new.select_dtypes(exclude="number").columns
        new[texts] = new[texts].fillna("")
        odd = {"Spend____": [np.nan, 1e30], "city": ["Atlantis", " OSLO "]}
        odd |= {"arg_class": ["", "True"], "joined": ["", "1900-01-01 13:05"]}
        new = pd.concat([new, new[:2].assign(**odd)])
        new.set_axis(list(names), axis=1).to_csv(f"{folder.name}.csv", index=False)
        return folder, f"{folder.name}.csv", new.to_dict("records")

    first = DATA / "format_1"
    points = [{"x": row} for row in np.load(first / "new_points.npz")["x"].tolist()]
    assert_served_alike(
        pubn,
        table(DATA / "format_2/table", DATA / "format_2/new_leads.csv"),  # trees, linear, network
        table(SAVED / "run", SAVED / "new.csv"),  # with text, and a threshold of its own
        (first / "array", first / "new_points.npz", points),
        (first / "image_compact", first / "new_images", image_instances(first / "new_images")),
    )
    assert "already exists" in pubn("export", SAVED / "run", "--out", "serving/1", status=2).err


def test_each_learner_trains_alone_and_their_blend_is_served(pubn):
    def table(count, seed):
        rows = leads(count, seed).drop(columns=["id", "truth"])
        shop = np.random.default_rng(seed).integers(0, 250, count)
        return rows.assign(shop=[f"s{n}" for n in shop], note=messages(count, seed + 1)[0])

    table(1000, 0).to_csv("rows.csv", index=False)
    new = table(40, 5).drop(columns="status")
    new.loc[0] = [np.nan, np.nan, "Atlantis", "", "", "unseen", ""]
    new.to_csv("new.csv", index=False)
    for learner in ("auto", "trees", "linear"):
        flags = ["--label", "status", "--type", "note=text", "--learner", learner]
        pubn("train", "rows.csv", "--out", learner, *flags, *KNOWN_SHARES)
        weights, scorer = result_of(learner)["learners"], load_scorer(Path(learner, "model.keras"))
        assert sum(weights.values()) == pytest.approx(1, abs=1e-3)
        assert sum(w > 0 for w in weights.values()) > 1 or list(weights) == [learner]
        assert bool(scorer.networks) == (learner == "auto")
        assert scorer.preprocessor.level_count > 200
    assert_answered_alike(pubn, "auto", "new.csv", json.loads(new.to_json(orient="records")))


def test_every_method_trains_and_the_one_with_two_voters_is_served(pubn):
    x, y, truth = pooled()
    np.savez("data.npz", x=x, y=np.array(["no", "yes", ""])[y])
    np.savez("test.npz", x=x, y=truth)
    for method in METHODS:
        pubn("train", "data.npz", "--method", method, "--out", method, *NETWORK)
        scores = scores_of(method)
        error = (scores.prediction != truth[scores.index.astype(int) - 1]).mean()
        # PN takes the negatives that nobody labeled for positives.
        assert (error > 0.07) == (method == "pn")
    assert_answered_alike(pubn, "pu_pn", "test.npz", x.tolist(), [1, 2, 3], {"x": [1, "two"]}, None)


def test_text_files_train_and_are_served(pubn):
    texts, y, truth = messages()
    for number, (text, label) in enumerate(zip(texts, y, strict=True)):
        folder = Path("mail", ["negative", "positive", "unlabeled"][label])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(text, encoding="utf-8")
    pubn("train", "mail", "--sampling", "pooled", "--out", "run", *QUICK)
    scores = scores_of("run")
    assert (
        scores.prediction != truth[[int(Path(name).stem) for name in scores.index]]
    ).mean() < 0.05
    new = ["退款 DÉJÀ\r\nfee", "train\u2028gare\n列车", "", "🙂", "card " * 9000]
    pd.DataFrame({"id": range(5), "text": new}).to_csv("new.csv", index=False)
    assert_answered_alike(pubn, "run", "new.csv", new, {"body": "refund"})


@pytest.mark.slow
def test_images_train_and_are_served(pubn):
    write_photos(Path("photos"))
    pubn("train", "photos", "--sampling", "pooled", "--out", "run", *QUICK, "refine_rounds=1")
    scores = scores_of("run")
    assert (scores.prediction != scores.index.str.contains("-1.", regex=False)).mean() < 0.1
    assert "data:image/png" in Path("run/report.html").read_text()
    pubn("predict", "run", "photos/unlabeled", "--reasons", 1, "--out", "alike.csv")
    alike = scores_of("alike.csv").query("prediction == 1").reason_1
    assert alike.str.fullmatch(r"looks like positive/\S+ \(positive\)").mean() > 0.9
    cut = base64.b64encode(next(Path("photos").rglob("*.png")).read_bytes()[:70]).decode()
    bad_ones = [{"b64": cut}, {"b64": "abcd"}, {"b64": 1}, "a.png"]
    instances = image_instances("photos/unlabeled")
    assert_answered_alike(pubn, "run", "photos/unlabeled", instances, *bad_ones)

    for content in (b"not an image", next(Path("photos").rglob("*.png")).read_bytes()[:70]):
        Path("photos/unlabeled/broken.png").write_bytes(content)
        assert (
            "broken.png is corrupt"
            in pubn("predict", "run", "photos", "--out", "no.csv", status=2).err
        )
    assert not list(Path().glob("*no.csv"))


def test_predict_matches_columns_by_name(pubn, table_run):
    run, table = table_run / "run", leads(1500)
    table[table.columns[::-1]].rename(columns=str.upper).to_csv(
        "new.csv", index=False, sep=";", decimal=","
    )
    pubn("predict", run, "new.csv")
    pubn("predict", run, table_run / "leads.csv", "--out", "plain.csv")
    predicted, plain = scores_of("scores.csv"), scores_of("plain.csv")
    assert predicted.index.tolist() == table.id.tolist()
    np.testing.assert_allclose(predicted.probability, plain.probability, atol=1e-5)
    table.drop(columns="city").to_csv("new.csv", index=False)
    assert "lacks the column(s) 'city'" in pubn("predict", run, "new.csv", status=2).err
    assert scores_of("scores.csv").equals(predicted)


def test_predict_evaluate_and_export_take_a_threshold(pubn, table_run):
    run, new = table_run / "run", leads(300, seed=5)
    new.to_csv("new.csv", index=False)
    pubn("predict", run, "new.csv", "--threshold", 0.9)
    scores = scores_of("scores.csv")
    assert ((scores.probability >= 0.9) == scores.prediction).all()
    assert scores.probability.between(0.5, 0.9).any()
    said = pubn("evaluate", run, "new.csv", "--label", "truth", "--threshold", 0.9).out
    assert json.loads(said)["error"] == pytest.approx(
        np.mean(new.truth != scores.prediction.values)
    )
    assert "between 0 and 1" in pubn("predict", run, "new.csv", "--threshold", 90, status=2).err

    pubn("export", run, "--out", "serving/1", "--threshold", 0.9)
    about = json.loads(Path("serving/1/inputs.json").read_text("utf-8"))
    assert about["threshold"] == 0.9 and about["inputs"]["Spend____"]["column"] == "Spend (€)"
    model = tf.saved_model.load("serving/1")

    def serve(rows):
        cells = {n: rows[i["column"]].map(as_strings).tolist() for n, i in about["inputs"].items()}
        return model.signatures["serving_strings"](**{n: tf.constant(c) for n, c in cells.items()})

    np.testing.assert_array_equal(serve(new)["prediction"], scores.prediction)
    odd = {"joined": ["", "2024-02-31", "soon", " N/A"], "Spend (€)": ["", "null", "1,5", ""]}
    answer = serve(new.iloc[[0] * 4].assign(**odd))
    assert answer["unreadable"].numpy().tolist() == [0, 1, 2, 0]
    assert np.ptp(answer["probability"]) < 1e-6


def test_a_run_of_format_1_still_opens_with_its_threshold(pubn):
    pubn("predict", SAVED / "run", SAVED / "new.csv")
    scores = scores_of("scores.csv")
    pd.testing.assert_frame_equal(scores, scores_of(SAVED / "expected.csv"), atol=1e-5)
    assert ((scores.probability >= 0.8) == scores.prediction).all()
    assert scores.probability.between(0.5, 0.8).any()


@pytest.mark.parametrize("module", ["os", "keras.layers"])
def test_loading_runs_no_code(pubn, module):
    shutil.copytree(SAVED / "run", "run")
    code = keras.layers.Lambda(lambda x: open("ran", "w") and x)  # noqa: SIM115
    call = {"module": "os", "class_name": "system", "config": {"command": "touch ran"}}
    with (
        zipfile.ZipFile(SAVED / "run/model.keras") as old,
        zipfile.ZipFile("run/model.keras", "w") as new,
    ):
        config = json.loads(old.read("config.json"))
        config["config"]["networks"] = [
            call if module == "os" else keras.saving.serialize_keras_object(code)
        ]
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    assert "cannot be loaded" in pubn("predict", "run", SAVED / "new.csv", status=2).err
    assert not Path("ran").exists()


@pytest.mark.encoders
def test_encoders_train_cache_and_export(pubn, monkeypatch):
    monkeypatch.setenv("PUBN_CACHE_DIR", "cache")
    write_photos(Path("photos"), 120)
    flags = ["--encoder", "dinov2-small", "--sampling", "pooled", *QUICK, "image_size=28"]
    pubn("train", "photos", "--out", "a", *flags)
    texts, y, _ = messages(200)
    table = pd.DataFrame({"text": texts, "label": np.array(["no", "yes", ""])[y]})
    table.to_csv("mail.csv", index=False)
    flags = ["--label", "label", "--encoder", "all-MiniLM-L6-v2", *QUICK]
    pubn("train", "mail.csv", "--out", "b", *flags)
    assert len(list(Path("cache").iterdir())) == 2
    assert_served_alike(
        pubn,
        ("a", "photos/unlabeled", image_instances("photos/unlabeled")),
        ("b", "mail.csv", table[["text"]].to_dict("records")),
    )
