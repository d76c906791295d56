"""The released home of `PUbNModel`."""

from keras_pubn.learners.neural.model import PUbNModel

__all__ = ["PUbNModel"]
