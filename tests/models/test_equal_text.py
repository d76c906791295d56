"""Text that looks the same has the same features, inside the graph."""

import numpy as np
import pytest
import tensorflow as tf

from keras_pubn.config import Encoding
from keras_pubn.data.schema import SCHEMA_VERSION, Batch, Column, Schema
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
    fitted = TableFeatures.fit(schema, lambda _: iter([seen]), Encoding())
    forms = ["fine print", "Fine\xa0print.", "ﬁne pr\xadint", "\u200bｆｉｎｅ print"]
    *same, other, code, short = fitted.features(batch(*forms, "x", "02139", "2139"))["vector"]
    assert (np.array(same) == same[0]).all() and (same[0] != other).any()
    assert (code == short).all() == (kind == "category")


@pytest.mark.parametrize("text", ["កខគ", "ກຂຄ", "ကခဂ"])
def test_scripts_without_spaces_are_split_into_characters_and_pairs(text):
    counts = [len(tokens([tf.constant([text])], version)[1]) for version in (1, SCHEMA_VERSION)]
    assert counts == [1, 5]


@pytest.mark.encoders
@pytest.mark.parametrize("cased", [True, False])
def test_only_a_cased_encoder_keeps_accents(tmp_path, monkeypatch, cased):
    from keras_hub import models

    monkeypatch.setenv("PUBN_CACHE_DIR", str(tmp_path))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "côte", "cote"]
    size = {"num_layers": 1, "num_heads": 2, "hidden_dim": 8, "intermediate_dim": 8}
    models.BertBackbone(len(words), **size).save_to_preset(folder := str(tmp_path / "bert"))
    models.BertTokenizer(words, lowercase=not cased).save_to_preset(folder)
    rows = tf.constant(words[-2:])
    accented, plain = TextEncoder.fit(Encoding(encoder=folder), rows).embed_cached(rows).numpy()
    assert np.allclose(accented, plain, atol=1e-6) != cased
