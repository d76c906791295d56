"""A risk of your own beside PUbN and nnPU: python own_risk.py [PRESET]"""

import sys

from keras import ops

from keras_pubn import Risk, compare


class AbsolutePU(Risk):
    """abs-PU (Hammoudeh and Lowd, NeurIPS 2020): πP⁺ + |U⁻ − πP⁻|."""

    def call(self, batch):
        p_as_positive = ops.mean(batch.loss(batch.positive))
        p_as_negative = ops.mean(batch.loss(-batch.positive))
        u_as_negative = ops.mean(batch.loss(-batch.unlabeled))
        return batch.prior * p_as_positive + ops.abs(u_as_negative - batch.prior * p_as_negative)


if __name__ == "__main__":
    preset = sys.argv[1] if len(sys.argv) > 1 else "digits"
    runs = compare(preset, "comparison", ["pubn", "nnpu", AbsolutePU()], seeds=[0])
    print(runs[["method", "error"]])
