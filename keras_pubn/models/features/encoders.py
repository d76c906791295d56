"""Frozen pretrained encoders from KerasHub, with their embeddings cached on disk."""

import hashlib
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import platformdirs
import tensorflow as tf

from keras_pubn.config import Encoding
from keras_pubn.errors import PUbNError
from keras_pubn.models.features.base import Fitted, traced

_SHORT_NAMES = {
    "dinov2-small": "facebook/dinov2-small",
    "all-minilm-l6-v2": "sentence-transformers/all-MiniLM-L6-v2",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
_BATCH = 32
_CENTER_ROWS = 512
_MAX_TOKENS = 256
_PATCH = 14
_IMAGENET_MEAN, _IMAGENET_SPREAD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def import_keras_hub() -> Any:
    try:
        import keras_hub
    except ImportError as error:
        raise PUbNError(
            f'Encoders need an extra ({error}). In the checkout: pip install ".[encoders]"'
        ) from error
    return keras_hub


class Encoder(Fitted):
    """A subclass loads its `parts`, a backbone among them, and defines `embed`."""

    def __init__(
        self, arrays: dict[str, Any], parts: dict[str, Any], identity: str, **kwargs: Any
    ) -> None:
        super().__init__(arrays, **kwargs)
        self.parts = parts
        self._identity = identity

    @classmethod
    def fit(cls, config: Encoding, rows: tf.Tensor) -> Self:
        name = _SHORT_NAMES.get((config.encoder or "").lower(), config.encoder or "")
        preset = name if Path(name).is_dir() or "://" in name else f"hf://{name}"
        hub = import_keras_hub()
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
        raise NotImplementedError

    def scaled(self, embeddings: tf.Tensor) -> tf.Tensor:
        return (embeddings - self.array("center")) / self.array("spread")

    def embed_cached(self, rows: tf.Tensor) -> tf.Tensor:
        """Embeddings by content, so that they serve every run that meets the same row."""
        contents = [row if isinstance(row, bytes) else row.tobytes() for row in rows.numpy()]
        keys = [hashlib.sha256(content).digest()[:16] for content in contents]
        with closing(_open_cache(self._identity)) as cache:
            query = "SELECT embedding FROM embeddings WHERE key = ?"
            found = [cache.execute(query, [key]).fetchone() for key in keys]
            # Rows of like length go together, so that little is padding.
            missing = sorted(
                (at for at, hit in enumerate(found) if not hit), key=lambda at: len(contents[at])
            )
            for start in range(0, len(missing), _BATCH):
                batch = missing[start : start + _BATCH]
                for at, embedding in zip(
                    batch, self._graph()({"rows": tf.gather(rows, batch)}).numpy(), strict=True
                ):
                    found[at] = (embedding.tobytes(),)
                with cache:
                    entries = [(keys[at], *found[at]) for at in batch]
                    cache.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", entries)
        return tf.constant(np.stack([np.frombuffer(hit[0], "float32") for hit in found]))

    def _graph(self) -> Callable[..., tf.Tensor]:
        return self.__dict__.setdefault(
            "_function", traced(lambda inputs: self.embed(inputs["rows"]))
        )

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(p) for name, p in self.parts.items()}
        return {**super().get_config(), "parts": parts, "identity": self._identity}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        import_keras_hub()
        parts = {n: keras.saving.deserialize_keras_object(p) for n, p in config["parts"].items()}
        return cls(**{**config, "parts": parts})


@keras.saving.register_keras_serializable("keras_pubn")
class ImageEncoder(Encoder):
    """DINOv2: the class token beside the mean of the patch tokens."""

    @staticmethod
    def side(wanted: int) -> int:
        return max(1, round(wanted / _PATCH)) * _PATCH

    @staticmethod
    def _load(hub: Any, preset: str, rows: tf.Tensor) -> dict[str, Any]:
        shape = tuple(rows.shape[1:])
        return {
            "backbone": hub.models.DINOV2Backbone.from_preset(
                preset, image_shape=shape, dtype="float32"
            )
        }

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
        marks = [
            tf.fill([tf.size(rows), 1], at)
            for at in (tokenizer.cls_token_id, tokenizer.sep_token_id)
        ]
        ids = tf.concat([marks[0], pieces[:, : _MAX_TOKENS - 2], marks[1]], axis=1)
        mask = tf.ones_like(ids).to_tensor()
        inputs = {"token_ids": ids.to_tensor(), "padding_mask": mask, "segment_ids": 0 * mask}
        states = tf.cast(self.parts["backbone"](inputs)["sequence_output"], "float32")
        return tf.math.l2_normalize(
            tf.reduce_sum(states * tf.cast(mask, "float32")[..., None], 1), 1
        )


def _open_cache(identity: str) -> sqlite3.Connection:
    folder = Path(os.environ.get("PUBN_CACHE_DIR") or platformdirs.user_cache_dir("keras_pubn"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        cache = sqlite3.connect(folder / f"{identity}.sqlite", timeout=60)
        cache.execute(
            "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, embedding BLOB)"
        )
    except (OSError, sqlite3.Error) as error:
        raise PUbNError(
            f"Could not keep embeddings in {folder} ({error}). Set PUBN_CACHE_DIR."
        ) from error
    return cache
