"""Which changes in a column are worth a warning."""

from types import SimpleNamespace

import numpy as np
import pytest

from keras_pubn.data.schema import Batch, Column, Schema
from keras_pubn.estimates.calibration import Calibration
from keras_pubn.scoring.drift import DriftCheck, check_flagged, compare
from keras_pubn.scoring.profile import ColumnProfile, Profile, probability_quantiles
from keras_pubn.scoring.rows import Scored


def draw(kind, count, seed):
    generator = np.random.default_rng(seed)
    if kind == "number":
        return generator.lognormal(3, 1, count).astype("float32")
    if kind == "date":
        days = np.datetime64("2023-01-01") + generator.integers(0, 700, count)
        return days.astype(str).astype(object)
    # Many levels and words are rare, so new rows always bring some that are unseen.
    terms = np.char.add("w", generator.zipf(1.3, (count, 20)).astype(str))
    return np.array([" ".join(row) if kind == "text" else row[0] for row in terms], object)


def found(kind, cells, impact=1.0):
    saved = ColumnProfile.of(draw(kind, 2000, 0), kind)
    return list(compare("c", saved, cells, lambda cells: impact))


@pytest.mark.parametrize("kind", ["number", "date", "category", "text"])
@pytest.mark.parametrize("count", [1, 30, 2000])
def test_more_of_the_same_raises_no_alarm(kind, count):
    assert [f for seed in range(1, 6) for f in found(kind, draw(kind, count, seed))] == []


def renamed(cells):
    return np.array([cell.replace("w", "v") for cell in cells], object)


@pytest.mark.parametrize(
    ("kind", "change", "code"),
    [
        ("number", lambda cells: cells * 100, "drift_range"),
        ("number", lambda cells: cells * 1.6, "drift_range"),
        ("number", lambda cells: np.where(np.arange(300) % 4, cells, np.nan), "drift_gaps"),
        ("date", lambda cells: np.array(["19" + c[2:] for c in cells], object), "drift_range"),
        ("category", lambda cells: np.full(300, "N/A", object), "drift_gaps"),
        ("category", renamed, "drift_levels"),
        ("category", lambda cells: np.where(cells == "w1", "w2", cells), "drift_levels"),
        ("text", renamed, "drift_words"),
    ],
)
def test_a_changed_column_is_named(kind, change, code):
    (finding,) = found(kind, change(draw(kind, 300, 1)))
    assert finding.code == code and "'c'" in finding.message


@pytest.mark.parametrize(
    ("values", "before", "now", "said"),
    [
        ([0, 1], [900, 100], [400, 600], "is 1 in 60% of its cells, and was in 10% in"),
        ([0, 1], [990, 10], [800, 200], "is 1 in 20% of its cells, and was in 1% in"),
        ([1, 2, 3], [300, 600, 100], [300, 100, 600], "above 2 in 60% of its cells, and was in 10"),
        ([0, 1, 9], [500, 500, 0], [500, 0, 500], "runs from 0 to 9, and ran from 0 to 1"),
        (
            [5, 6, 900, np.inf],
            [500, 470, 0, 30],
            [0, 0, 970, 30],
            "900 to 900, and ran from 5 to 6",
        ),
    ],
)
def test_the_warning_shows_what_changed(values, before, now, said):
    before, now = (np.repeat(np.float32(values), counts) for counts in (before, now))
    (finding,) = compare("c", ColumnProfile.of(before, "number"), now, lambda cells: 1.0)
    assert said in finding.message


def test_the_last_rows_of_a_long_file_count_as_much_as_the_first():
    schema = Schema(kind="table", columns=[Column(name="c", type="category")])
    scorer = SimpleNamespace(preprocessor=SimpleNamespace(schema=schema), calibration=Calibration())
    watch = DriftCheck(scorer, Profile(columns={"c": ColumnProfile.of(["a"] * 2000, "category")}))
    zeros = np.zeros(4000)
    batches = (Batch(zeros, {"c": np.full(4000, cell, object)}) for cell in ["a"] * 20 + [""] * 20)
    assert len(list(watch.over(Scored(batch, zeros, zeros, zeros) for batch in batches))) == 40
    (finding,) = watch.findings()
    # A share of 10,000 rows has a standard error of half a point.
    assert any(f"blank in {share}%" in finding.message for share in (49, 50, 51))


def test_what_the_model_does_not_notice_is_no_change():
    assert not found("number", draw("number", 2000, 1) * 1.6, impact=0.0)
    shouted = np.array([f" {cell.upper()}" for cell in draw("category", 300, 1)], object)
    assert not found("category", shouted)


@pytest.mark.parametrize(("flagged", "warned"), [(0, 1), (100, 0), (220, 0), (300, 0), (800, 1)])
def test_new_rows_may_be_like_the_population_or_like_its_blank_rows(flagged, warned):
    sides = [probability_quantiles(np.arange(100) / 100 + shift) for shift in (-0.2, -0.4)]
    profile = Profile(columns={}, probabilities=sides, rows=5000)
    assert len(list(check_flagged(profile, 0.5, flagged, 1000))) == warned


@pytest.mark.parametrize(("flagged", "warned"), [(0, 1), (50, 0), (400, 1)])
def test_a_rare_flag_has_its_own_expected_share(flagged, warned):
    quantiles = probability_quantiles((np.arange(200_000) < 100) * 0.9)
    profile = Profile(columns={}, probabilities=[quantiles], rows=200_000)
    assert len(list(check_flagged(profile, 0.5, flagged, 100_000))) == warned
