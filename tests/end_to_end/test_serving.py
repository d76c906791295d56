"""`predict`, `evaluate` and `export`, for every kind of input."""

import base64
import io
import json
import os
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
from PIL import Image, ImageOps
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

from keras_pubn.data.schema import Batch
from keras_pubn.method.risks import METHODS
from keras_pubn.scoring.scorer import load_scorer

INPUT_NAMES = {"Spend (€)": "Spend____", "2nd score": "arg_2nd_score", "class": "arg_class"}
SAVED = Path(__file__).parents[1] / "data" / "saved_run_1"


def as_strings(value):
    return (
        list(map(as_strings, value))
        if isinstance(value, list)
        else ""
        if pd.isna(value)
        else str(value)
    )


def assert_served_alike(pubn, *cases):
    """Each case is a run, an input for `predict`, and the same rows as a request's instances."""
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
        assert 0 < scores.prediction.mean() < 1


def assert_answered_alike(run, instances, *bad_ones):
    """`pubn serve` gives what `assert_served_alike` last predicted, and names each bad row."""
    client = client_of(run)
    answer = pd.DataFrame(client.post(ROUTE, json={"instances": instances}).json["predictions"])
    np.testing.assert_allclose(
        answer.probability, scores_of("predicted.csv").probability, atol=1e-4
    )
    for example in sorted(Path("serving").glob("*/example_*.json"), key=os.path.getmtime)[-1:]:
        assert client.post(ROUTE, data=example.read_bytes()).status_code == 200
    for bad in bad_ones:
        refusal = client.post(ROUTE, json={"instances": [instances[0], bad]})
        assert refusal.status_code == 400 and "row 2" in refusal.json["error"]


def test_a_table_is_served_with_gaps_and_unseen_values(pubn, table_run):
    new = leads(40, seed=5).drop(columns=["id", "status", "truth"])
    new.loc[0] = [np.nan, np.nan, "Atlantis", "", ""]
    new.loc[1] = [1e30, -1e9, " OSLO ", "True", "1900-01-01 13:05"]
    new.to_csv("new.csv", index=False)
    named = new.rename(columns=INPUT_NAMES)
    assert_served_alike(pubn, (table_run / "run", "new.csv", named.to_dict("records")))


def test_each_learner_trains_alone_and_their_blend_is_served(pubn):
    def table(count, seed):
        rows = leads(count, seed).drop(columns=["id", "truth"])
        shop = np.random.default_rng(seed).integers(0, 250, count)
        return rows.assign(shop=[f"s{n}" for n in shop], note=messages(count, seed + 1)[0])

    table(1000, 0).to_csv("rows.csv", index=False)
    new = table(40, 5).drop(columns="status")
    new.loc[0] = [np.nan, np.nan, "Atlantis", "", "", "unseen", ""]
    new.to_csv("new.csv", index=False)
    for learner in ("auto", "network", "trees", "linear"):
        flags = ["--label", "status", "--type", "note=text", "--learner", learner]
        pubn("train", "rows.csv", "--out", learner, *flags, *KNOWN_SHARES)
        weights, scorer = result_of(learner)["learners"], load_scorer(Path(learner, "model.keras"))
        assert sum(weights.values()) == pytest.approx(1, abs=1e-3)
        assert sum(w > 0 for w in weights.values()) > 1 or list(weights) == [learner]
        assert bool(scorer.networks) == (learner in ("auto", "network"))
        assert scorer.preprocessor.level_count > 200
    instances = new.rename(columns=INPUT_NAMES).to_dict("records")
    assert_served_alike(pubn, ("auto", "new.csv", instances))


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
    instances = [{"x": row} for row in x.tolist()]
    assert_served_alike(pubn, ("pu_pn", "test.npz", instances))
    assert_answered_alike("pu_pn", x.tolist(), [1, 2, 3], {"x": [1, "two"]}, None)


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
    new = pd.DataFrame(
        {
            "id": range(5),
            "text": ["退款 DÉJÀ\r\nfee", "train\u2028gare\n列车", "", "🙂", "card " * 9000],
        }
    )
    new.to_csv("new.csv", index=False)
    assert_served_alike(pubn, ("run", "new.csv", new[["text"]].to_dict("records")))
    assert_answered_alike("run", new.text.tolist(), {"body": "refund"})


@pytest.mark.slow
def test_images_train_and_are_served_upright(pubn):
    write_photos(Path("photos"))
    pubn("train", "photos", "--sampling", "pooled", "--out", "run", *QUICK, "refine_rounds=1")
    scores = scores_of("run")
    assert (scores.prediction != scores.index.str.contains("-1.", regex=False)).mean() < 0.1
    assert "data:image/png" in Path("run/report.html").read_text()
    pubn("predict", "run", "photos/unlabeled", "--reasons", 1, "--out", "alike.csv")
    alike = scores_of("alike.csv").query("prediction == 1").reason_1
    assert alike.str.fullmatch(r"looks like positive/\S+ \(positive\)").mean() > 0.9
    paths = sorted(Path("photos/unlabeled").iterdir())
    instances = [{"image_bytes": {"b64": base64.b64encode(p.read_bytes()).decode()}} for p in paths]
    assert_served_alike(pubn, ("run", "photos/unlabeled", instances))
    cut = base64.b64encode(next(Path("photos").rglob("*.png")).read_bytes()[:70]).decode()
    assert_answered_alike("run", instances, {"b64": cut}, {"b64": "abcd"}, {"b64": 1}, "a.png")

    preprocessor, picture = (
        load_scorer("run/model.keras").preprocessor,
        Image.open(paths[0]).convert("RGB"),
    )

    def pixels(image, kind, **options):
        image.save(encoded := io.BytesIO(), kind, **options)
        inputs = {"image_bytes": np.array([encoded.getvalue()], object)}
        return preprocessor.features(Batch(np.array(["a"]), inputs))["pixels"].astype(int), encoded

    for orientation in range(1, 9):
        for kind in ("JPEG", "PNG", "WEBP"):
            (exif := Image.Exif())[0x0112] = orientation
            turned, encoded = pixels(picture, kind, exif=exif)
            upright, _ = pixels(ImageOps.exif_transpose(Image.open(encoded)), "PNG")
            assert np.abs(turned - upright).mean() < 2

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


def test_a_threshold_travels_into_the_export(pubn):
    shutil.copytree(SAVED / "run", "run")
    new = pd.read_csv(SAVED / "new.csv", keep_default_na=False, na_values={"2nd score": ""})
    named = new.rename(columns=INPUT_NAMES)
    assert_served_alike(pubn, ("run", SAVED / "new.csv", named.to_dict("records")))
    scores = scores_of("predicted.csv")
    assert ((scores.probability >= 0.8) == scores.prediction).all()
    assert scores.probability.between(0.5, 0.8).any()
    assert "already exists" in pubn("export", "run", "--out", "serving/1", status=2).err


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


def test_a_run_of_format_1_still_opens(pubn):
    pubn("predict", SAVED / "run", SAVED / "new.csv")
    pd.testing.assert_frame_equal(
        scores_of("scores.csv"), scores_of(SAVED / "expected.csv"), atol=1e-5
    )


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
    pubn(
        "train",
        "photos",
        "--encoder",
        "dinov2-small",
        "--sampling",
        "pooled",
        "--out",
        "a",
        *QUICK,
        "image_size=28",
    )
    paths = sorted(Path("photos/unlabeled").iterdir())
    images = [{"image_bytes": {"b64": base64.b64encode(p.read_bytes()).decode()}} for p in paths]
    texts, y, _ = messages(200)
    table = pd.DataFrame({"text": texts, "label": np.array(["no", "yes", ""])[y]})
    table.to_csv("mail.csv", index=False)
    pubn(
        "train",
        "mail.csv",
        "--label",
        "label",
        "--encoder",
        "all-MiniLM-L6-v2",
        "--out",
        "b",
        *QUICK,
    )
    assert len(list(Path("cache").iterdir())) == 2
    assert_served_alike(
        pubn,
        ("a", "photos/unlabeled", images),
        ("b", "mail.csv", table[["text"]].to_dict("records")),
    )
