"""Reviews of freshly trained runs, and training again with their answers."""

import json
import re
import shutil
from contextlib import closing
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import KNOWN_SHARES, codes_of, leads, pooled, result_of, scores_of, write_photos

from keras_pubn import Review
from keras_pubn.config import NetworkConfig, read_config
from keras_pubn.review.session import Session
from keras_pubn.review.web.screening import Screening
from keras_pubn.review.web.server import make_app
from keras_pubn.runs.folder import Run


def test_an_audit_mends_a_run_whose_positives_were_the_obvious_ones(pubn):
    table = leads(1500)
    truth = table.set_index("id")["truth"]
    modest = table["Spend (€)"] < table["Spend (€)"][table["truth"] == 1].median()
    table.loc[modest & (table["status"] == "positive"), "status"] = ""
    table["passport"] = "PASS-" + table["id"]
    table.drop(columns="truth").to_csv("leads.csv", index=False)
    pubn(
        "train",
        "leads.csv",
        "--label",
        "status",
        "--id",
        "id",
        "--learner",
        "linear",
        "--out",
        "one",
        "--ignore",
        "passport",
    )
    assert "PASS-" not in Path("one/report.html").read_text("utf-8")
    review = Review("one")
    for audit in (False, True):
        status = review.answer(dict(truth[review.next(200 if audit else 60, audit)["id"]]))
    assert "positives_biased" in [warning["code"] for warning in status["warnings"]]
    report = Path("one/report.html").read_text("utf-8")
    for part in ("Verified by an audit", "Prevalence: ", "of your random answers", "UTC", "Next: "):
        assert report.count(part) == 1
    assert status["prevalence"]["low"] < truth.mean() < status["prevalence"]["high"]
    listed = re.findall(r"ID</span> <b>(\w+)", report.partition("<h2>The model</h2>")[0])
    assert len(listed) == 10 and not review.decisions()["id"].isin(listed).any()

    pubn("train", "--from", "one", "--out", "two")
    before, after = result_of("one"), result_of("two")
    assert after["prior"]["source"] == "audit"
    assert before["prior"]["value"] < after["prior"]["low"] < truth.mean() < after["prior"]["high"]
    assert after["counts"]["positive"] == before["counts"]["positive"]
    assert "positives_biased" in codes_of("two")
    assert not review.decisions()["id"].isin(scores_of("two").index).any()

    shutil.rmtree("one")
    assert Review("two").status()["remaining"] == status["remaining"]
    assert (
        "finished" in pubn("train", "--config", "two/config.json", "--out", "two", "--resume").out
    )
    pasted = table["id"].isin(Review("two").decisions()["id"][:3])
    table.loc[pasted, "status"] = "positive"
    table.drop(columns="truth").to_csv("leads.csv", index=False)
    assert "--asked" in pubn("train", "--from", "two", "--out", "three", status=2).err


@pytest.mark.parametrize("source", ["photos", "pixels.npz"])
def test_images_are_shown_on_sheets_and_on_the_page(pubn, source):
    write_photos(Path("photos"), 120)
    pixels = np.random.default_rng(0).integers(0, 255, (120, 8, 8), "uint8")
    np.savez("pixels.npz", x=pixels, y=np.array(["negative", "positive", ""])[pooled(120)[1]])
    small = ["network=shallow", "image_size=8", "epochs=1", "steps_per_epoch=2", "refine_rounds=0"]
    pubn("train", source, "--method", "nnpu", "--out", "run", *KNOWN_SHARES, *small)
    pubn("next", "run", "--count", 4)
    batch = pd.read_csv("batch.csv", dtype=str).assign(decision="yes")
    assert Review("run").answer(batch)["found"] == 4
    with closing(Screening(Session(Run.finished("run")))) as screening:
        served = (
            make_app(screening, "secret")
            .test_client()
            .get("/secret/image", query_string={"id": batch["id"][0]})
        )
        with served, Image.open(batch["file"][0]) as named:
            assert Image.open(BytesIO(served.data)).tobytes() == named.convert("RGB").tobytes()


def test_a_review_from_one_positive_becomes_a_model(pubn):
    table = leads(400)
    truth = table.set_index("id")["truth"]
    table["status"] = np.where(table["id"] == truth.idxmax(), "positive", "")
    table.drop(columns="truth").to_csv("leads.csv", index=False)
    review = Review.start("leads.csv", "one", label="status", id="id")
    assert "--from" in pubn("predict", "one", "leads.csv", "--out", "new.csv", status=2).err
    for _ in range(3):
        status = review.answer(dict(truth[review.next(20)["id"]]))
    pubn(
        "train", "--from", "one", "--out", "two", "--learner", "linear", "--set", "baselines=false"
    )
    assert "answers_as_labels" in codes_of("two")
    assert Review("two").status() == status
    # The negative answers must not make a list that is half found look empty.
    assert result_of("two")["remaining"]["high"] > 0.75 * (truth.sum() - status["known"])
    assert truth[scores_of("two").index[:20]].mean() > 0.8


def test_a_started_review_trains_with_the_recipe_and_does_not_doubt_true_answers(pubn):
    table = leads(1500)
    table.to_csv("leads.csv", index=False)
    data = ["leads.csv", "--label", "status", "--id", "id", "--ignore", "truth"]
    pubn("start", *data, "--out", "started")
    assert "network" not in json.loads(Path("started/config.json").read_text())
    # Earlier releases wrote every default into it.
    every_key = read_config("started/config.json") | NetworkConfig().model_dump()
    Path("started/config.json").write_text(json.dumps(every_key))
    review = Review("started")
    sheet = review.next(100, audit=True)
    review.answer(sheet.assign(decision=table.truth[sheet["id"].astype(int)].to_numpy()))
    pubn("train", "--from", "started", "--out", "run", "--learner", "linear")
    assert json.loads(Path("run/config.json").read_text())["network"] == "table"
    # Half of the negatives are of a kind that has no labels, and those looked like positives.
    doubted = pd.read_csv("run/doubted.csv", dtype=str).id if result_of("run")["doubted"] else []
    assert len(set(doubted) & set(sheet["id"])) <= 3
