"""The same row in two files, and the columns that describe a row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from keras_pubn.config import make_config
from keras_pubn.data.readers.open import load_task, open_rows, python_rows, python_task
from keras_pubn.errors import PUbNError
from keras_pubn.groups import POSITIVE, UNLABELED

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(600, 4)).round(3), columns=list("abcd"))
ROWS.insert(0, "id", [f"r{n}" for n in range(600)])
STATUS = np.array(["positive", "negative", "", "", "", ""] * 100)
DAYS = pd.date_range("2023-01-01", periods=600)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(**settings):
    return load_task(make_config(settings))


def files(positives, unlabeled, negatives=None, **settings):
    named = {"positives": positives, "unlabeled_data": unlabeled, "negatives": negatives}
    for key, frame in named.items():
        if frame is not None:
            frame.to_csv(settings.setdefault(key, f"{key}.csv"), index=False)
    return load(**settings)


def table(frame, status=STATUS, **settings):
    frame.assign(status=status).to_csv("rows.csv", index=False)
    return load(input="rows.csv", label="status", id="id", **settings)


def said(task, code):
    return " ".join(finding.message for finding in task.findings if finding.code == code)


def ids(task, rows):
    return [name for batch in task.source(rows) for name in batch.ids]


@pytest.mark.parametrize("by", ["id", "content"])
def test_labeled_files_inside_the_collection_give_the_task_of_one_table(by):
    labeled = ROWS.assign(a=ROWS.a + 1) if by == "id" else ROWS.drop(columns="id")
    task = files(labeled[STATUS == "positive"][::-1], ROWS, labeled[STATUS == "negative"], id="id")
    one = table(ROWS)
    assert task.pooled and np.array_equal(task.labels, one.labels)
    assert ids(task, task.undecided) == ids(one, one.undecided)
    assert "are also in unlabeled_data.csv" in said(task, "rows_in_two_files")


def test_ids_that_both_count_from_one_are_not_the_same_rows():
    task = files(ROWS[:100].assign(id=range(100)), ROWS[100:].assign(id=range(500)), id="id")
    assert (task.size, task.pooled, said(task, "rows_in_two_files")) == (600, False, "")


def test_colliding_ids_do_not_hide_equal_contents():
    task = files(ROWS[300:400].assign(id=range(100)), ROWS.assign(id=range(600)), id="id")
    assert task.groups.positive.tolist() == list(range(300, 400))


@pytest.mark.parametrize("columns", [4, 10, 14])
def test_rows_that_are_equal_by_chance_stay_two(columns):
    answers = pd.DataFrame(RANDOM.choice(["yes", "no"], (1100, columns))).add_prefix("q")
    task = files(answers[:100], answers[100:])
    assert (task.size, task.pooled) == (1100, False)


@pytest.mark.parametrize("missing, pooled", [(20, True), (90, False)])
def test_positives_that_the_collection_lacks_are_kept(missing, pooled):
    task = files(ROWS[:100], ROWS[missing:], id="id")
    assert (task.size, task.pooled, task.counts["positive"]) == (600, pooled, 100)
    assert ids(task, task.undecided) == ROWS.id[100:].tolist()


def test_separate_sampling_is_obeyed_and_keeps_the_pairs_together():
    task = files(ROWS[:100], ROWS, id="id", sampling="separate")
    assert (task.size, task.pooled) == (700, False) and said(task, "rows_in_two_files")
    assert np.array_equal(task.clusters[:100], task.clusters[100:200])
    assert len(set(task.clusters)) == 600


def test_a_row_in_both_labeled_files_is_named_and_left_unlabeled():
    task = files(ROWS[:100], ROWS, ROWS[99:150], id="id")
    assert task.labels[99] == UNLABELED and "'r99'" in said(task, "conflicting_labels")


def test_a_merged_row_fills_the_gaps_in_side_columns_and_overwrites_nothing():
    shops = ["" if n < 50 else f"shop {n}" for n in range(600)]
    task = files(ROWS[:100].assign(shop="x"), ROWS.assign(shop=shops), id="id", group="shop")
    assert len(set(task.clusters[:50])) == 1 and len(set(task.clusters)) == 551


def test_arrays_are_recognised_by_content():
    x = ROWS[list("abcd")].to_numpy()
    np.savez("x.npz", positive=x[50:100], unlabeled=x)
    assert load(input="x.npz").groups.positive.tolist() == list(range(50, 100))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("number", [-np.inf, 1e300])
def test_numbers_in_arrays_that_float32_cannot_hold_are_warned_of(number):
    x, config = np.random.default_rng(0).normal(size=(6000, 3)), make_config({})
    x[:, 1], x[7, 0], x[5000, 2] = np.exp(100 * x[:, 1]), np.nan, number  # on a log scale, a gap
    np.savez("x.npz", x=x, y=np.tile(STATUS, 10))
    np.savez("groups.npz", positive=x[:50], unlabeled=x[50:])
    task, labels = load(input="x.npz"), np.resize(np.int8([POSITIVE, UNLABELED]), 6000)
    assert "x.npz: row(s) '5001' hold" in said(task, "infinite_cells")
    assert "(unlabeled): row(s) '4951' hold" in said(load(input="groups.npz"), "infinite_cells")
    assert "X: row(s) '5001' hold" in said(python_task(x, labels, config, False), "infinite_cells")
    plain = task.schema.model_copy(update={"log_scaled": []})
    for source in (
        open_rows(Path("x.npz"), task.schema, config),
        python_rows(x, task.schema, config),
        python_rows(sparse.csr_array(x * [1, 0, 1]), plain, config),
    ):
        assert said(list(source(None))[-1], "infinite_cells")
    assert not next(python_rows(x[:5000], task.schema, config)(None)).findings


def write_texts(folder, texts):
    Path(folder).mkdir(parents=True)
    for number, text in enumerate(texts):
        Path(folder, f"{number}.txt").write_text(text)


TEXTS = [" ".join(f"w{n}" for n in RANDOM.integers(300, size=20)) for _ in range(300)]


def test_texts_in_two_folders_are_recognised_by_content_and_not_by_name():
    write_texts("mail/positive", TEXTS[200:240])
    write_texts("mail/unlabeled", TEXTS)
    task = load(input="mail")
    assert set(ids(task, task.groups.positive)) == {f"unlabeled/{n}.txt" for n in range(200, 240)}


def test_a_group_column_gives_clusters_and_an_empty_cell_stands_alone():
    customers = [f"C{n // 5:04}" if n >= 10 else "" for n in range(600)]
    frame = ROWS.assign(**{"Customer ID": customers})
    task = table(frame, group="customer id")
    assert len(set(task.clusters[:10])) == 10 and len(set(task.clusters)) == 128
    assert not said(task, "repeated_id")
    assert "--group 'Customer ID'" in said(table(frame), "repeated_id")


def test_side_columns_are_no_features():
    frame = ROWS.assign(shop=np.arange(600) % 40, when=DAYS, asked=["yes", "no", "no", "no"] * 150)
    task = table(frame, group="shop", time="when", asked="asked")
    assert [column.name for column in task.schema.columns] == list("abcd")


def test_python_rows_take_groups():
    x, labels, config = ROWS[list("abcd")].to_numpy(), table(ROWS).labels, make_config({})
    groups = [None] * 10 + [n // 5 for n in range(590)]
    assert len(set(python_task(x, labels, config, False, groups).clusters)) == 128
    with pytest.raises(PUbNError, match="each of the 600 rows"):
        python_task(x, labels, config, False, groups[1:])


def test_python_groups_hold_beside_a_column_of_asked_rows():
    x, config = ROWS.assign(asked=["yes", "", "", ""] * 150), make_config({"asked": "asked"})
    task = python_task(x, table(ROWS).labels, config, False, np.arange(600) // 5)
    assert len(set(task.clusters)) == 120 and len(task.answered_positive) == 50


def test_a_repeated_id_suggests_group():
    with pytest.raises(PUbNError, match="--group id$"):
        table(ROWS.assign(id=np.arange(600) // 2))


def test_categories_and_counts_are_not_taken_for_repeated_ids():
    frame = ROWS.assign(shop_id=np.arange(600) % 7, age=np.arange(600) % 61)
    assert not said(table(frame), "repeated_id")


@pytest.mark.parametrize(
    "written", [DAYS.strftime("%Y-%m-%d"), DAYS.strftime("%d/%m/%Y"), np.arange(600) - 7.5]
)
def test_times_rise_with_dates_and_numbers(written):
    task = table(ROWS.assign(when=written), time="when")
    assert (np.diff(task.times) > 0).all() and not said(task, "labels_in_one_period")
    assert task.timed_fold(0).holdout.rows().tolist() == list(range(480, 600))


def test_labels_in_one_period_and_missing_times_are_warned_of():
    frame = ROWS.assign(when=DAYS.strftime("%Y-%m-%d").where(np.arange(600) != 599, ""))
    task = table(frame, np.where(np.arange(600) < 200, STATUS, ""), time="when")
    assert "2023-01-02" in said(task, "labels_in_one_period")
    assert said(task, "time_missing").startswith("1 row(s)")


def test_rows_without_a_time_are_on_neither_side_of_the_cut():
    frame = ROWS.assign(when=DAYS.strftime("%Y-%m-%d").where(np.arange(600) < 500, ""))
    fold = table(frame, time="when").timed_fold(0)
    assert fold.holdout.rows().tolist() == list(range(400, 500))
    assert sorted([*fold.train.rows(), *fold.validation.rows()]) == list(range(400))


def test_a_time_column_of_words_is_refused():
    with pytest.raises(PUbNError, match="dates or numbers.*'soon'"):
        table(ROWS.assign(when="soon"), time="when")


def test_rows_that_a_model_asked_about_become_answers():
    task = table(ROWS.assign(asked=["round 1"] * 60 + ["no", ""] * 270), asked="asked")
    assert (task.labels[:60] == UNLABELED).all() and task.counts["positive"] == 90
    assert np.flatnonzero(task.answers == POSITIVE).tolist() == list(range(0, 60, 6))
    assert task.undecided.tolist() == np.flatnonzero(STATUS == "").tolist()
    with pytest.raises(PUbNError, match="--asked.*no positive rows"):
        table(ROWS.assign(asked="yes"), asked="asked")


def test_a_word_left_in_a_folder_of_positives_is_a_leak():
    write_texts("mail/positive", [f"{text}\nINCLUDE" for text in TEXTS[:40]])
    write_texts("mail/unlabeled", TEXTS[40:])
    task = load(input="mail")
    assert "without the word(s) 'include'" in said(task, "words_dropped")
    assert not any("INCLUDE" in text for b in task.source(None) for text in b.inputs["text"])
