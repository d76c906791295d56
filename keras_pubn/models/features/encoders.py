"""Frozen pretrained encoders from KerasHub, with their embeddings cached on disk.

DINOv2 is from Oquab et al. (2023), "DINOv2: Learning robust visual features without supervision".
Texts are pooled as in Reimers and Gurevych (2019), "Sentence-BERT".
"""

import hashlib
import logging
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import platformdirs
import tensorflow as tf

from keras_pubn.config import FeatureConfig
from keras_pubn.errors import PUbNError
from keras_pubn.models.features.base import Composite, Tensors, traced

_SHORT_NAMES = {
    "dinov2-small": "facebook/dinov2-small",
    "all-minilm-l6-v2": "sentence-transformers/all-MiniLM-L6-v2",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
_BATCH_ROWS = 32
# Attention over more text than this at once leaves a CPU's cache, and takes half as long again.
_BATCH_BYTES, _LEAST_BATCH_ROWS = 4096, 4
_REPORT_SECONDS = 30
_CENTER_ROWS = 512
_MAX_TOKENS = 256
_PATCH = 14
_IMAGENET_MEAN, _IMAGENET_SPREAD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def _import_keras_hub() -> Any:
    try:
        import keras_hub
    except ImportError as error:
        raise PUbNError(
            f'Encoders need an extra ({error}). In the checkout: pip install ".[encoders]"'
        ) from error
    return keras_hub


class Encoder(Composite):
    """A pretrained model that embeds rows. A subclass defines `_load` and `embed`.

    Args:
        parts: the backbone and, for text, its tokenizer.
        identity: a digest of the weights, which names the cache of embeddings.
    """

    def __init__(
        self, arrays: dict[str, Any], parts: dict[str, Any], identity: str, **kwargs: Any
    ) -> None:
        super().__init__(arrays, parts, **kwargs)
        self._identity = identity
        self._embedded, self._reported_at = 0, time.monotonic()

    @classmethod
    def fit(cls, config: FeatureConfig, rows: tf.Tensor) -> Self:
        """Load the model that the config names, and measure its embeddings' center and spread."""
        name = _SHORT_NAMES.get((config.encoder or "").lower(), config.encoder or "")
        preset = name if Path(name).is_dir() or "://" in name else f"hf://{name}"
        hub = _import_keras_hub()
        try:
            parts = cls._load(hub, preset, rows)
        except Exception as error:  # The hub, the network and the converter each have their own.
            raise PUbNError(
                f"Could not load {config.encoder!r} as a {cls.__name__} ({str(error)[:200]}). Use "
                "dinov2-small for images, and for text all-MiniLM-L6-v2 or "
                "google-bert/bert-base-cased, or a folder that holds a copy of one."
            ) from error
        digest = hashlib.sha256(f"{cls.__name__} {rows.shape[1:]}".encode())
        if "tokenizer" in parts and not parts["tokenizer"].strip_accents:
            digest.update(b"with accents")
        for weight in parts["backbone"].weights:
            digest.update(weight.numpy().tobytes())
        options = {"parts": parts, "identity": digest.hexdigest()[:24]}
        some = rows[:: max(1, len(rows) // _CENTER_ROWS)]
        embeddings = cls.holding({}, **options).embed_cached(some).numpy()
        spread = max(float(np.sqrt(embeddings.var(axis=0).mean())), 1e-6)
        return cls.holding({"center": embeddings.mean(axis=0), "spread": 2 * spread}, **options)

    @staticmethod
    def _load(hub: Any, preset: str, rows: tf.Tensor) -> dict[str, Any]:
        raise NotImplementedError

    def embed(self, rows: tf.Tensor) -> tf.Tensor:
        """Embed a batch of texts, or of images as uint8 pixels."""
        raise NotImplementedError

    def scaled(self, embeddings: tf.Tensor) -> tf.Tensor:
        """Center and scale embeddings, to suit the other features."""
        return (embeddings - self.array("center")) / self.array("spread")

    def embed_cached(self, rows: tf.Tensor) -> tf.Tensor:
        """Embed the rows that the cache lacks. It goes by content, and so serves every run."""
        contents = [row if isinstance(row, bytes) else row.tobytes() for row in rows.numpy()]
        keys = [hashlib.sha256(content).digest()[:16] for content in contents]
        query = "SELECT embedding FROM embeddings WHERE key = ?"
        with closing(_open_cache(self._identity)) as cache:
            missing = [at for at, k in enumerate(keys) if not cache.execute(query, [k]).fetchone()]
            # Texts of like length go together, so that little is padding.
            missing.sort(key=lambda at: len(contents[at]))
            while missing:
                size = _BATCH_BYTES // (len(contents[missing[-1]]) + 1)
                size = min(max(size, _LEAST_BATCH_ROWS), _BATCH_ROWS)
                size = size if rows.dtype == tf.string else _BATCH_ROWS
                batch, missing = missing[-size:], missing[:-size]
                embeddings = self._traced_embed({"rows": tf.gather(rows, batch)}).numpy()
                entries = zip((keys[at] for at in batch), map(bytes, embeddings), strict=True)
                with cache:
                    cache.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", entries)
                self._report(len(batch))
            found = [cache.execute(query, [key]).fetchone()[0] for key in keys]
        return tf.constant(np.stack([np.frombuffer(content, "float32") for content in found]))

    @cached_property
    def _traced_embed(self) -> Callable[[Tensors], tf.Tensor]:
        # Outside a graph, KerasHub's tokenizers return lists.
        return traced(lambda inputs: self.embed(inputs["rows"]), always=True)

    def _report(self, rows: int) -> None:
        """Log progress now and then: one batch of input can take minutes, and a log has no bars."""
        self._embedded += rows
        if time.monotonic() - self._reported_at > _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            message = f"The encoder has embedded {self._embedded:,} new rows, and cached them."
            logging.getLogger(__name__).warning(message)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "identity": self._identity}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        _import_keras_hub()  # It registers the classes of the parts.
        return super().from_config(config)


@keras.saving.register_keras_serializable("keras_pubn")
class ImageEncoder(Encoder):
    """DINOv2: the class token beside the mean of the patch tokens."""

    @staticmethod
    def side(wanted: int) -> int:
        """Round an image's side to a whole number of patches."""
        return max(1, round(wanted / _PATCH)) * _PATCH

    @staticmethod
    def _load(hub: Any, preset: str, rows: tf.Tensor) -> dict[str, Any]:
        options = {"image_shape": tuple(rows.shape[1:]), "dtype": "float32"}
        return {"backbone": hub.models.DINOV2Backbone.from_preset(preset, **options)}

    def embed(self, rows: tf.Tensor) -> tf.Tensor:
        backbone = self.parts["backbone"]
        images = (tf.cast(rows, "float32") / 255 - _IMAGENET_MEAN) / _IMAGENET_SPREAD
        states = tf.cast(backbone({"images": images}), "float32")
        patches = states[:, 1 + backbone.num_register_tokens :]
        return tf.concat([states[:, 0], tf.reduce_mean(patches, axis=1)], axis=1)


@keras.saving.register_keras_serializable("keras_pubn")
class TextEncoder(Encoder):
    """A BERT such as MiniLM: the mean over the first tokens, at unit length."""

    @staticmethod
    def _load(hub: Any, preset: str, rows: tf.Tensor) -> dict[str, Any]:
        tokenizer = hub.models.BertTokenizer.from_preset(preset)
        if not isinstance(tokenizer, hub.models.BertTokenizer):
            raise TypeError("its tokenizer is not BERT's")
        if tokenizer.lowercase:  # An uncased model was trained without accents too.
            tokenizer = hub.models.BertTokenizer.from_preset(preset, strip_accents=True)
        backbone = hub.models.BertBackbone.from_preset(preset, dtype="float32")
        return {"backbone": backbone, "tokenizer": tokenizer}

    def embed(self, rows: tf.Tensor) -> tf.Tensor:
        tokenizer = self.parts["tokenizer"]
        text = tf.strings.unicode_transcode(rows, "UTF-8", "UTF-8")
        pieces = tokenizer(tf.strings.substr(text, 0, 16 * _MAX_TOKENS, unit="UTF8_CHAR"))
        start = tf.fill([tf.size(rows), 1], tokenizer.cls_token_id)
        end = tf.fill([tf.size(rows), 1], tokenizer.sep_token_id)
        ids = tf.concat([start, pieces[:, : _MAX_TOKENS - 2], end], axis=1)
        mask = tf.ones_like(ids).to_tensor()
        inputs = {"token_ids": ids.to_tensor(), "padding_mask": mask, "segment_ids": 0 * mask}
        states = tf.cast(self.parts["backbone"](inputs)["sequence_output"], "float32")
        total = tf.reduce_sum(states * tf.cast(mask, "float32")[..., None], axis=1)
        return tf.math.l2_normalize(total, axis=1)


def _open_cache(identity: str) -> sqlite3.Connection:
    folder = Path(os.environ.get("PUBN_CACHE_DIR") or platformdirs.user_cache_dir("keras_pubn"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        cache = sqlite3.connect(folder / f"{identity}.sqlite", timeout=60)
        columns = "key BLOB PRIMARY KEY, embedding BLOB"
        cache.execute(f"CREATE TABLE IF NOT EXISTS embeddings ({columns})")
    except (OSError, sqlite3.Error) as error:
        raise PUbNError(
            f"Could not keep embeddings in {folder} ({error}). Set PUBN_CACHE_DIR."
        ) from error
    return cache
