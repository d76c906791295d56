"""Categories of many levels, with a number for each level."""

from typing import Self

import keras
import numpy as np
import tensorflow as tf

from keras_pubn.models.features.base import Fitted, look_up


@keras.saving.register_keras_serializable("keras_pubn")
class Levels(Fitted):
    """Levels are numbered through all such columns. An unseen one gets 0."""

    @classmethod
    def fit(cls, categories: list[np.ndarray], more_than: int) -> Self | None:
        """For those of the `categories`, given as fingerprints, that have many levels."""
        known = {at: np.unique(keys) for at, keys in enumerate(categories)}
        many = {f"keys_{at}": keys for at, keys in known.items() if len(keys) > more_than}
        return cls.holding(many) if many else None

    @property
    def size(self) -> int:
        return 1 + sum(keys.shape[0] for keys in self._arrays)

    def numbers(self, categories: list[tf.Tensor]) -> tf.Tensor:
        columns, first = [], 1
        for name in self._names:
            known = self.array(name)
            position, found = look_up(known, categories[int(name.removeprefix("keys_"))])
            columns.append(tf.where(found, first + position, 0))
            first += known.shape[0]
        return tf.stack(columns, axis=1)
