"""Ranking without a trained run: from rows to features, to an order, to its reasons."""

from dataclasses import replace
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse

from keras_pubn.data.readers.arrays import array_source, schema_of
from keras_pubn.data.schema import Batch, Column, Schema, in_chunks
from keras_pubn.errors import PUbNError
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review import features, ranking
from keras_pubn.review.corpus import Corpus

SIZE = 300
TRUTH = np.arange(SIZE) % 15 == 14
FIRST = np.flatnonzero(TRUTH)[:1]


def source_of(inputs, chunk=128):
    def read(rows):
        for own in in_chunks(rows, len(next(iter(inputs.values()))), chunk):
            yield Batch(own.astype(str), {name: values[own] for name, values in inputs.items()})

    return read


def made(types, inputs, chunk=128, **more):
    schema = Schema(kind="table", columns=[Column(name=n, type=t) for n, t in types.items()])
    inputs = {n: np.array(v, "f" if types[n] == "number" else object) for n, v in inputs.items()}
    size = len(next(iter(inputs.values())))
    return features.make(schema, source_of(inputs, chunk), size, **more)


def of_texts(inputs, **more):
    return made(dict.fromkeys(inputs, "text"), inputs, **more)


def papers():
    generator = np.random.default_rng(0)
    filler = [f"w{number}" for number in range(200)]
    topics = ["Vaccination of infants, measles", "Vaccinated infant (measles)"]
    titles = [topics[at % 2] if hit else f"Study w{at % 50}" for at, hit in enumerate(TRUTH)]
    return {"title": titles, "abstract": [" ".join(generator.choice(filler, 12)) for _ in TRUTH]}


def corpus_with(positives, size=SIZE):
    labels = np.full(size, UNLABELED, "int8")
    labels[positives] = POSITIVE
    return Corpus.unscored(pd.RangeIndex(size).astype(str), labels)


def rank(corpus, rows, known, about=None):
    return ranking.rank(corpus, known, ranking.fit(corpus, rows, known, about))


def share_on_top(rows, positives=FIRST, about=None):
    corpus = corpus_with(positives)
    ranked = rank(corpus, rows, corpus.labels, about)
    assert sorted(ranked) == np.flatnonzero(corpus.labels == UNLABELED).tolist()
    return TRUTH[ranked[: TRUTH.sum() - len(positives)]].mean()


def test_one_positive_finds_its_words_in_any_case_and_number():
    titles = [("INFANTS.", "infant")[at % 2] if hit else f"w{at}" for at, hit in enumerate(TRUTH)]
    assert share_on_top(of_texts({"title": titles})) == 1


def test_a_description_finds_other_forms_of_its_words_with_no_positive():
    assert share_on_top(of_texts(papers()), [], "How to VACCINATE?") == 1


def test_a_description_that_can_match_nothing_is_refused():
    with pytest.raises(PUbNError, match="No word of --about 'zebra'"):
        of_texts(papers()).query("zebra")
    with pytest.raises(PUbNError, match="these rows have none"):
        made({"x": "number"}, {"x": [1, 2]}).query("zebra")


def test_scripts_without_spaces_have_words():
    texts = ["这是疫苗接种的研究" if hit else f"这是交通{at}的研究" for at, hit in enumerate(TRUTH)]
    rows = of_texts({"text": texts})
    assert share_on_top(rows, [], "疫苗") == 1


def test_with_nothing_to_go_by_the_order_is_random():
    corpus = corpus_with([])
    known = np.where(np.arange(SIZE) < 5, NEGATIVE, corpus.labels)
    ranked = rank(corpus, of_texts(papers()), known)
    assert abs(np.corrcoef(ranked, np.arange(len(ranked)))[0, 1]) < 0.2


def test_batches_do_not_change_the_terms():
    one, other = (of_texts(papers(), chunk=chunk).terms for chunk in (7, SIZE))
    assert (one != other).nnz == 0 < one.nnz


@pytest.mark.parametrize("texts", [["", "", ""], ["a", "", "!"], ["one", "two"], ["only"]])
def test_few_and_empty_texts_are_ranked(texts):
    rows = of_texts({"text": texts})
    corpus = corpus_with([0], len(texts))
    assert sorted(rank(corpus, rows, corpus.labels)) == list(range(1, len(texts)))
    assert np.isfinite(ranking.out_of_fold_scores(corpus, rows)).all()
    ranker = ranking.fit(corpus, rows, corpus.labels)
    assert ranker.top_words(0, {}) == ranker.top_columns(0) == []


def test_reasons_are_the_rows_own_words():
    texts = papers()
    rows, corpus = of_texts(texts), corpus_with(np.flatnonzero(TRUTH)[:8])
    row = np.flatnonzero(TRUTH)[-1]
    cells = {name: values[row] for name, values in texts.items()}
    ranker = ranking.fit(corpus, rows, corpus.labels)
    assert set(ranker.top_words(row, cells)[:3]) == {"vaccinated", "infant", "measles"}
    unnamed = replace(ranker, features=replace(rows, vocabulary=None))
    assert unnamed.top_words(row, cells) == []


@pytest.mark.parametrize(
    ("kind", "telling", "others"),
    [
        ("number", [1e30, 2e30], [1, 2, 3, np.nan]),
        ("number", [np.nan], [1, 2, 3]),
        ("category", ["Red", " red"], ["blue", "green", ""]),
        ("boolean", ["yes", "TRUE"], ["no", "0"]),
        ("date", ["2024-03-01", "2024-03-02 10:30"], ["1020-01-01", "2019-07-07", ""]),
    ],
)
def test_the_telling_cell_ranks_a_table_and_is_the_reason(kind, telling, others):
    generator = np.random.default_rng(0)
    inputs = {f"noise {at}": generator.normal(size=SIZE) for at in range(3)}
    types = dict.fromkeys(inputs, "number") | {"telling": kind}
    inputs["telling"] = np.where(TRUTH, *(generator.choice(v, SIZE) for v in (telling, others)))
    rows, first = made(types, inputs), np.flatnonzero(TRUTH)[:6]
    assert share_on_top(rows, first) > 0.9
    ranker = ranking.fit(corpus := corpus_with(first), rows, corpus.labels)
    assert ranker.top_columns(np.flatnonzero(TRUTH)[-1])[0] == "telling"


def test_text_beside_an_unrelated_column_ranks_as_well_as_alone():
    inputs = papers() | {"year": np.arange(SIZE) % 7, "empty": np.full(SIZE, np.nan)}
    types = {"title": "text", "abstract": "text", "year": "number", "empty": "number"}
    assert share_on_top(made(types, inputs), np.flatnonzero(TRUTH)[:3]) == 1
    terms = made(types, inputs, only_terms=True).terms
    assert (terms != of_texts(papers()).terms).nnz == 0 < terms.nnz


def test_images_as_arrays_and_as_files():
    pixels = np.random.default_rng(0).integers(0, 60, (SIZE, 12, 12, 3), "uint8")
    pixels[TRUTH, :, 4:7] = 255

    def encoded(at):
        image = Image.fromarray(pixels[at]).resize((12 + at % 5, 20))
        image.convert(["RGB", "L", "RGBA", "P"][at % 4]).save(file := BytesIO(), "PNG")
        return file.getvalue()

    files = np.array([*map(encoded, range(SIZE))], object)
    for inputs in ({"pixels": pixels}, {"pixels": pixels[..., :1]}, {"image_bytes": files}):
        rows = features.make(Schema(kind="images"), source_of(inputs), SIZE)
        assert share_on_top(rows, np.flatnonzero(TRUTH)[:6]) > 0.9
    files[5] = files[5][:60]
    with pytest.raises(PUbNError, match="5 is corrupt"):
        features.make(Schema(kind="images"), source_of({"image_bytes": files}), SIZE)


@pytest.mark.parametrize("width", [10, 3000])
def test_dense_and_sparse_arrays(width):
    x = sparse.random_array((SIZE, width), density=3 / width, rng=0).toarray()
    x[TRUTH, :3] = 3
    for form in (sparse.csr_array(x), x)[: 1 + (width == 10)]:
        rows = features.make(schema := schema_of(form), array_source(form, schema), SIZE)
        assert share_on_top(rows, np.flatnonzero(TRUTH)[:3]) > 0.9


def test_a_runs_ranking_stands_until_answers_outweigh_it():
    rows = of_texts(papers())
    corpus = replace(corpus_with(FIRST), scores=np.where(TRUTH, 0.01, np.linspace(0.9, 0.1, SIZE)))
    assert rank(corpus, rows, corpus.labels)[:3].tolist() == [0, 1, 2]
    known = np.where(np.arange(SIZE) < 100, np.where(TRUTH, POSITIVE, NEGATIVE), corpus.labels)
    assert TRUTH[rank(corpus, rows, known)[:10]].all()


def test_rows_that_the_run_never_saw_take_their_place_among_its_own():
    is_new = np.arange(SIZE) >= 200
    scores = np.where(is_new, np.nan, np.where(TRUTH, 0.9, 0.1))
    corpus = replace(corpus_with(np.flatnonzero(TRUTH)[:4]), scores=scores)
    assert TRUTH[rank(corpus, of_texts(papers()), corpus.labels)[:16]].all()
