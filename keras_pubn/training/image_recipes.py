"""The default recipes for images without an encoder.

A few statistics of the pixels choose the augmentation, and the augmentation chooses the rest:

| Images | Augmentation | Network |
| --- | --- | --- |
| photos | photo | contrastive |
| aligned pictures, such as product shots | shift | edges_dense |
| strokes, such as digits | bend | strokes |
| any other | warp | shallow |
"""

from typing import Any

import numpy as np

from keras_pubn.config import Config, TreeAndLinearConfig
from keras_pubn.data.splits import Fold
from keras_pubn.data.store import Features, FeatureStore
from keras_pubn.estimates.metrics import auc
from keras_pubn.groups import subsample_groups
from keras_pubn.models.candidates import Inputs, candidates
from keras_pubn.models.features.plain import KernelFeatures
from keras_pubn.models.weights import against_rest

_SAMPLE = 500
# The share of the pixels' variance that the mean image explains: 0.05 on CIFAR-10's photos, and
# 0.3 on MNIST's digits and on Fashion-MNIST's garments.
_ALIGNED = 0.15
# The share of the foreground that is at full contrast: 0.5 for the digits, 0.2 for the garments.
_SOLID_INK = 0.35
_KEPT_IN_A_MIRROR = 0.75  # of the AUC above chance

_ADAMW = {
    "network": "shallow",
    "width": 16,
    "learning_rate": 0.005,
    "epochs": 10,
    "unlabeled_batch": 96,
    "warm_start": True,
    "refine_rounds": 4,
    "refine_share": 0.9,
    "refine_growth": 2.0,
}
_MUON = _ADAMW | {"optimizer": "muon", "epochs": 4, "refine_growth": 1.3}
_PHOTOS = _MUON | {
    "network": "contrastive",
    "width": 32,
    "mixup": 0.3,
    "refine_rounds": 8,
    "refine_share": 0.7,
}
_ALIGNED_PICTURES = _MUON | {
    "network": "edges_dense",
    "learning_rate": 0.0035,
    "mixup": 0.5,
    "refine_share": 0.75,
}
_PHOTOS_WITH_ADAMW = {"width": 32, "learning_rate": 0.006, "refine_rounds": 2, "refine_share": 0.8}


def settings_for(config: Config, folds: int) -> tuple[dict[str, Any], tuple[int, int, int]]:
    """Return the recipe for `config.augmentation`.

    Returns:
        The settings, and the length of each job: its passes over U, and its fewest and most steps.
    """
    augmentation, named = config.augmentation, config.given().get("network")
    length = (16, 200, 1400 if folds == 1 else 800)
    # Muon and mixup were tuned for these networks, and any other that the user names goes without.
    if augmentation == "photo" and named in (None, "contrastive", "edges"):
        settings, length = _PHOTOS, (6, 200, 1600 if folds == 1 else 700)
    elif augmentation == "shift" and named in (None, "edges_dense"):
        settings, length = _ALIGNED_PICTURES, (10, 150, 700)
    elif augmentation == "photo":
        settings = _ADAMW | _PHOTOS_WITH_ADAMW
    elif augmentation == "bend":
        settings = _ADAMW | {"network": "strokes"}
    else:
        settings = _ADAMW
    return settings | {"sigma_learning_rate": settings["learning_rate"]}, length


def choose_augmentation(config: Config, store: FeatureStore, fold: Fold) -> str:
    """Return the strongest augmentation that is unlikely to change these images' class."""
    rows = fold.train.unlabeled
    pixels = store.take(rows[:: 1 + len(rows) // _SAMPLE])["pixels"].astype("float32")
    variance = pixels.var(axis=(0, 1, 2)).sum()
    variance_of_mean = pixels.mean(axis=0).var(axis=(0, 1)).sum()
    if variance_of_mean <= _ALIGNED * variance:
        return "photo" if _tolerates_mirroring(store, fold, config.seed) else "warp"
    if pixels.shape[1] < 16:  # The other two move by whole pixels, which is too far here.
        return "warp"
    # Strokes keep their class when bent, but in other aligned pictures the outline is the class.
    return "bend" if _solid_ink(pixels) > _SOLID_INK else "shift"


def _tolerates_mirroring(store: FeatureStore, fold: Fold, seed: int) -> bool:
    """Whether a kernel model tells P from U about as well on mirrored validation images."""
    rows, validation = (
        subsample_groups(fold.train, seed).rows(),
        subsample_groups(fold.validation, seed),
    )
    kernel, labels = KernelFeatures(store, rows, seed), fold.train.labels(store.rows)[rows]
    learner = candidates(Inputs(kernel.kinds), 0, TreeAndLinearConfig())["linear"].learner
    model = learner.fit(kernel.take(rows), against_rest(labels), seed)

    def above_chance(direction: int) -> float:
        def turned(features: Features) -> Features:
            return {"pixels": features["pixels"][:, :, ::direction]}

        scores = model.scores(kernel.take(np.concatenate(validation), turned))
        return auc(validation.split(scores), 0) - 0.5

    return above_chance(-1) > _KEPT_IN_A_MIRROR * above_chance(1) - 0.01


def _solid_ink(pixels: np.ndarray) -> float:
    """Return the share of the foreground that is at full contrast to the background."""
    gray = pixels.mean(axis=3)
    low, high = gray.min(), gray.max()
    near = (high - low) / 8
    ink, background = sorted([(gray < low + near).mean(), (gray > high - near).mean()])
    return float(ink / max(1 - background, 1e-9))
