"""Search your own network's size, τ and the learning rate with a stock keras-tuner tuner."""

import tempfile

import keras
import keras_tuner
import numpy as np
from sklearn.datasets import load_digits

from keras_pubn import PUbNHyperModel


def network(hp: keras_tuner.HyperParameters) -> keras.Model:
    hidden = keras.layers.Dense(hp.Choice("units", [16, 64]), "relu")
    return keras.Sequential([keras.Input((64,)), hidden, keras.layers.Dense(1)])


def groups(x: np.ndarray, digit: np.ndarray) -> dict[str, np.ndarray]:
    """Even digits are positive, and only 1, 3 and 5 are ever labeled negative."""
    return {
        "positive": x[digit % 2 == 0][::2],
        "negative": x[np.isin(digit, [1, 3, 5])][::2],
        "unlabeled": x,
    }


keras.utils.set_random_seed(0)
x, digit = load_digits(return_X_y=True)
x = (x / 16).astype("float32")
train, validation, test = np.split(np.random.permutation(len(x)), [1100, 1450])

space = {"learning_rate": [3e-3, 1e-2], "sigma_learning_rate": [1e-2]}
hypermodel = PUbNHyperModel(network, prior=0.5, rho=0.3, space=space)
with tempfile.TemporaryDirectory() as folder:
    tuner = keras_tuner.RandomSearch(
        hypermodel, PUbNHyperModel.OBJECTIVE, 3, seed=1, directory=folder
    )
    tuner.search(
        groups(x[train], digit[train]),
        groups(x[validation], digit[validation]),
        epochs=20,
        verbose=0,
    )
    best = tuner.get_best_models()[0]
print(tuner.get_best_hyperparameters()[0].values)
print("Test error:", np.mean((best(x[test]).numpy()[:, 0] > 0) != (digit[test] % 2 == 0)))
