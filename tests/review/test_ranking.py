"""Ranking without a trained run: from rows to matrices, to an order, to its reasons."""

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
from keras_pubn.review.features import Legend
from keras_pubn.review.pool import Pool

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


def pool_with(positives, size=SIZE):
    labels = np.full(size, UNLABELED, "int8")
    labels[positives] = POSITIVE
    return Pool.unscored(pd.RangeIndex(size).astype(str), np.arange(size), labels)


def share_on_top(matrices, positives=FIRST, about=None):
    pool = pool_with(positives)
    ranker = ranking.fit(pool, matrices, pool.labels, about)
    ranked = ranking.rank(pool, matrices, pool.labels, ranker)
    assert sorted(ranked) == np.flatnonzero(pool.labels == UNLABELED).tolist()
    return TRUTH[ranked[: TRUTH.sum() - len(positives)]].mean()


def test_one_positive_finds_its_words_in_any_case_and_number():
    titles = [("INFANTS.", "infant")[at % 2] if hit else f"w{at}" for at, hit in enumerate(TRUTH)]
    assert share_on_top(of_texts({"title": titles})[0]) == 1


def test_a_description_finds_other_forms_of_its_words_with_no_positive():
    matrices, legend = of_texts(papers())
    about = Legend.of(legend.as_arrays()).about("How to VACCINATE?")
    assert share_on_top(matrices, [], about) == 1


def test_a_description_that_can_match_nothing_is_refused():
    with pytest.raises(PUbNError, match="No word of --about 'zebra'"):
        of_texts(papers())[1].about("zebra")
    with pytest.raises(PUbNError, match="these rows have none"):
        made({"x": "number"}, {"x": [1, 2]})[1].about("zebra")


def test_scripts_without_spaces_have_words():
    texts = ["这是疫苗接种的研究" if hit else f"这是交通{at}的研究" for at, hit in enumerate(TRUTH)]
    matrices, legend = of_texts({"text": texts})
    assert share_on_top(matrices, [], legend.about("疫苗")) == 1


def test_with_nothing_to_go_by_the_order_is_random():
    pool = pool_with([])
    known = np.where(np.arange(SIZE) < 5, NEGATIVE, pool.labels)
    ranked = ranking.rank(pool, of_texts(papers())[0], known)
    assert abs(np.corrcoef(ranked, np.arange(len(ranked)))[0, 1]) < 0.2


def test_batches_do_not_change_the_terms():
    one, other = (of_texts(papers(), chunk=chunk)[0].terms for chunk in (7, SIZE))
    assert (one != other).nnz == 0 < one.nnz


@pytest.mark.parametrize("texts", [["", "", ""], ["a", "", "!"], ["one", "two"], ["only"]])
def test_few_and_empty_texts_are_ranked(texts):
    matrices, legend = of_texts({"text": texts})
    pool = pool_with([0], len(texts))
    assert sorted(ranking.rank(pool, matrices, pool.labels)) == list(range(1, len(texts)))
    assert np.isfinite(ranking.likeness(pool, matrices)).all()
    assert ranking.fit(pool, matrices, pool.labels).reasons(0, {}, legend) == ([], [])


def test_reasons_are_the_rows_own_words():
    texts = papers()
    (matrices, legend), pool = of_texts(texts), pool_with(np.flatnonzero(TRUTH)[:8])
    row = np.flatnonzero(TRUTH)[-1]
    cells = {name: values[row] for name, values in texts.items()}
    ranker = ranking.fit(pool, matrices, pool.labels)
    assert set(ranker.reasons(row, cells, legend).words[:3]) == {"vaccinated", "infant", "measles"}
    assert ranker.reasons(row, cells, Legend()) == ([], [])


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
    (matrices, legend), first = made(types, inputs), np.flatnonzero(TRUTH)[:6]
    assert share_on_top(matrices, first) > 0.9
    ranker = ranking.fit(pool := pool_with(first), matrices, pool.labels)
    assert ranker.reasons(np.flatnonzero(TRUTH)[-1], {}, legend).columns[0] == "telling"


def test_a_runs_vectors_are_kept_beside_the_terms():
    inputs, vectors = papers() | {"year": np.arange(SIZE)}, np.ones((SIZE, 3), "float16")
    types = {"title": "text", "abstract": "text", "year": "number"}
    matrices, legend = made(types, inputs, trained=(vectors, ["year", "title, abstract"]))
    assert matrices.vectors is vectors and legend.columns == ["year", "", ""]
    assert (matrices.terms != of_texts(papers())[0].terms).nnz == 0 < matrices.terms.nnz


def test_images_as_arrays_and_as_files():
    pixels = np.random.default_rng(0).integers(0, 60, (SIZE, 12, 12, 3), "uint8")
    pixels[TRUTH, :, 4:7] = 255

    def encoded(at):
        image = Image.fromarray(pixels[at]).resize((12 + at % 5, 20))
        image.convert(["RGB", "L", "RGBA", "P"][at % 4]).save(file := BytesIO(), "PNG")
        return file.getvalue()

    files = np.array([*map(encoded, range(SIZE))], object)
    for inputs in ({"pixels": pixels}, {"pixels": pixels[..., :1]}, {"image_bytes": files}):
        matrices, _ = features.make(Schema(kind="images"), source_of(inputs), SIZE)
        assert share_on_top(matrices, np.flatnonzero(TRUTH)[:6]) > 0.9
    files[5] = files[5][:60]
    with pytest.raises(PUbNError, match="5 is corrupt"):
        features.make(Schema(kind="images"), source_of({"image_bytes": files}), SIZE)


@pytest.mark.parametrize("width", [10, 3000])
def test_dense_and_sparse_arrays(width):
    x = sparse.random_array((SIZE, width), density=3 / width, rng=0).toarray()
    x[TRUTH, :3] = 3
    for form in (sparse.csr_array(x), x)[: 1 + (width == 10)]:
        matrices, _ = features.make(schema := schema_of(form), array_source(form, schema), SIZE)
        assert share_on_top(matrices, np.flatnonzero(TRUTH)[:3]) > 0.9


def test_a_runs_ranking_stands_until_answers_outweigh_it():
    matrices = of_texts(papers())[0]
    pool = replace(pool_with(FIRST), scores=np.where(TRUTH, 0.01, np.linspace(0.9, 0.1, SIZE)))
    assert ranking.rank(pool, matrices, pool.labels)[:3].tolist() == [0, 1, 2]
    known = np.where(np.arange(SIZE) < 100, np.where(TRUTH, POSITIVE, NEGATIVE), pool.labels)
    assert TRUTH[ranking.rank(pool, matrices, known)[:10]].all()


def test_rows_that_the_run_never_saw_take_their_place_among_its_own():
    is_new = np.arange(SIZE) >= 200
    scores = np.where(is_new, np.nan, np.where(TRUTH, 0.9, 0.1))
    pool = replace(pool_with(np.flatnonzero(TRUTH)[:4]), scores=scores)
    assert TRUTH[ranking.rank(pool, of_texts(papers())[0], pool.labels)[:16]].all()
