"""python own_network.py FOLDER [STEPS], with images in positive/, negative/ and unlabeled/."""

import sys

import keras
from keras import layers

from keras_pubn import fit_network


def network():
    stack = [keras.Input((28, 28, 1)), layers.Rescaling(1 / 255)]
    for width in (16, 32):
        stack += [layers.Conv2D(width, 5, activation="relu"), layers.MaxPooling2D()]
    return keras.Sequential([*stack, layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(1)])


def images(group):
    options = {"labels": None, "color_mode": "grayscale", "image_size": (28, 28), "shuffle": True}
    batches = keras.utils.image_dataset_from_directory(f"{sys.argv[1]}/{group}", **options)
    return batches.map(layers.RandomRotation(0.03)).map(layers.RandomTranslation(0.07, 0.07))


steps = int(sys.argv[2]) if len(sys.argv) > 2 else 600
adam = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(5e-3, 2 * steps))
groups = map(images, ["positive", "unlabeled", "negative"])
more = {"steps_per_epoch": steps, "settings": {"warm_start": True, "refine_rounds": 1}}
fitted = fit_network(network, *groups, epochs=2, optimizer=adam, **more)  # π is estimated
fitted.model.save("model.keras")
fitted.report("report.html")
