import keras
import numpy as np

from keras_pubn import PUbNModel, Risk, choose_eta, interleave

centers = np.array([[2, 0], [-2, 0], [1, 4]])
positive, negative, unlabeled = (
    np.random.normal(centers[kinds]).astype("float32")
    for kinds in ([0] * 200, [1] * 200, [0, 1, 2] * 1000)
)


def trained(risk, sigma=None):
    layers = [keras.Input((2,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1)]
    model = PUbNModel(keras.Sequential(layers), risk)
    model.compile(keras.optimizers.Adam(0.01))
    model.fit(interleave(positive, unlabeled, negative, sigma=sigma), epochs=5, shuffle=False)
    return model


first = trained(Risk("sigma", prior=1 / 3, rho=1 / 3))
eta = choose_eta(keras.ops.sigmoid(first(unlabeled)), tau=0.7, prior=1 / 3, rho=1 / 3)
second = trained(Risk("pubn", prior=1 / 3, rho=1 / 3, eta=eta), sigma=first)
second.save("pubn.keras")
