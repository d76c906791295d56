"""Text that looks the same has the same features, inside the graph."""

import numpy as np
import pytest
import tensorflow as tf

from keras_pubn.config import FeatureConfig
from keras_pubn.data.schema import SCHEMA_VERSION, Batch, Column, Schema
from keras_pubn.models.features import encoders
from keras_pubn.models.features.encoders import TextEncoder
from keras_pubn.models.features.table import TableFeatures
from keras_pubn.models.features.text import tokens


def batch(*cells):
    return Batch(np.arange(len(cells)), {"v": np.array(cells, object)})


@pytest.mark.parametrize("kind", ["category", "text"])
def test_forms_of_one_text_are_equal(kind):
    columns = [Column(name="v", type=kind, digits=5)]
    schema = Schema(kind="table", version=SCHEMA_VERSION, columns=columns)
    seen = batch(*["fine print", "02139", "other words"] * 5)
    fitted = TableFeatures.fit(schema, lambda _: iter([seen]), FeatureConfig())
    forms = ["fine print", "Fine\xa0print.", "ﬁne pr\xadint", "\u200bｆｉｎｅ print"]
    *same, other, code, short = fitted.features(batch(*forms, "x", "02139", "2139"))["vector"]
    assert (np.array(same) == same[0]).all() and (same[0] != other).any()
    assert (code == short).all() == (kind == "category")


def test_columns_that_are_parsed_together_keep_their_own_levels_and_places():
    kinds = {"a": "category", "flag": "boolean", "n": "number", "b": "category", "c": "category"}
    columns = [Column(name=name, type=kind) for name, kind in kinds.items()]

    def rows(n, **cells):
        inputs = {name: np.array(values, object) for name, values in cells.items()}
        return Batch(np.arange(len(n)), inputs | {"n": np.float32(n)})

    many = [f"c{number}" for number in range(300)]
    seen = rows(range(300), a=["x", "y"] * 150, flag=["yes"] * 300, b=["y", "z"] * 150, c=many)
    schema = Schema(kind="table", version=SCHEMA_VERSION, columns=columns)
    fitted = TableFeatures.fit(schema, lambda _: iter([seen]), FeatureConfig())
    new = fitted.features(rows([1, 2], a=["y", "z"], flag=["no", "T"], b=["x", "y"], c=["x", "C7"]))
    for vector, expected in zip(new["vector"], (["a"], ["flag", "b"]), strict=True):
        ones = [o.column for o, v in zip(fitted.origins(), vector, strict=True) if v == 1]
        assert [name for name in ones if name != "c"] == expected
    levels = fitted.features(seen)["levels"][:, 0]
    assert sorted(levels) == list(range(1, 301)) and new["levels"][:, 0].tolist() == [0, levels[7]]


@pytest.mark.parametrize("text", ["កខគ", "ກຂຄ", "ကခဂ"])
def test_scripts_without_spaces_are_split_into_characters_and_pairs(text):
    counts = [len(tokens([tf.constant([text])], version)[1]) for version in (1, SCHEMA_VERSION)]
    assert counts == [1, 5]


@pytest.mark.encoders
@pytest.mark.parametrize("cased", [True, False])
def test_only_a_cased_encoder_keeps_accents(tmp_path, monkeypatch, caplog, cased):
    from keras_hub import models

    monkeypatch.setenv("PUBN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(encoders, "_REPORT_SECONDS", -1)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "côte", "cote"]
    size = {"num_layers": 1, "num_heads": 2, "hidden_dim": 8, "intermediate_dim": 8}
    models.BertBackbone(len(words), **size).save_to_preset(folder := str(tmp_path / "bert"))
    models.BertTokenizer(words, lowercase=not cased).save_to_preset(folder)
    rows = tf.constant(words[-2:])
    accented, plain = (
        TextEncoder.fit(FeatureConfig(encoder=folder), rows).embed_cached(rows).numpy()
    )
    assert np.allclose(accented, plain, atol=1e-6) != cased
    assert caplog.text.count("has embedded 2 new rows") == 1
