"""The released home of `interleave`."""

from keras_pubn.learners.neural.streams import interleave

__all__ = ["interleave"]
