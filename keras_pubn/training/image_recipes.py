"""What kind of images a task has, and the network and schedule that suit each kind."""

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

_KEYS = ("network", "width", "learning_rate", "refine_rounds", "refine_share", "refine_growth")
# By augmentation. Strokes did no better with Muon and mixup, and so have only the plain recipe.
_WITH_MUON = {
    "photo": ("edges", 32, 0.0065, 7, 0.7, 1.3),
    "shift": ("edges_dense", 16, 0.0035, 4, 0.75, 1.3),
}
_PLAIN = {
    "photo": ("compact", 32, 0.006, 2, 0.8, 2.0),
    "warp": ("shallow", 16, 0.005, 4, 0.9, 2.0),
    "bend": ("strokes", 16, 0.005, 4, 0.9, 2.0),
}


def choose_augmentation(config: Config, store: FeatureStore, fold: Fold) -> str:
    """Strokes bear warping, but in pictures that are all framed alike the outline is the class."""
    rows = fold.train.unlabeled
    pixels = store.take(rows[:: 1 + len(rows) // _SAMPLE])["pixels"].astype("float32")
    pixels_vary = pixels.var(axis=(0, 1, 2)).sum()
    aligned = pixels.mean(axis=0).var(axis=(0, 1)).sum() > _ALIGNED * pixels_vary
    if aligned:
        if pixels.shape[1] < 16:  # The other two move by whole pixels, which is too far here.
            return "warp"
        return "bend" if _solid_ink(pixels) > _SOLID_INK else "shift"
    return "photo" if _tolerates_mirroring(store, fold, config.seed) else "warp"


def _tolerates_mirroring(store: FeatureStore, fold: Fold, seed: int) -> bool:
    """Whether mirrored validation images are told from U about as well as the originals."""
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
    gray = pixels.mean(axis=3)
    low, high = gray.min(), gray.max()
    near = (high - low) / 8
    ink, background = sorted([(gray < low + near).mean(), (gray > high - near).mean()])
    return float(ink / max(1 - background, 1e-9))


def settings_for(config: Config, folds: int) -> tuple[dict[str, Any], tuple[int, int, int]]:
    """The settings, and for each step its passes over U and its fewest and most batches."""
    chosen = _WITH_MUON.get(config.augmentation)
    # Muon and mixup were tuned for one network, and another that the user names goes without.
    if chosen and config.given().get("network", chosen[0]) == chosen[0]:
        common: dict[str, Any] = {"epochs": 4, "optimizer": "muon", "mixup": 0.5}
        budget = (10, 150, 420 if config.augmentation == "photo" else 700)
    else:
        chosen, common = _PLAIN.get(config.augmentation, _PLAIN["warp"]), {"epochs": 10}
        budget = (16, 200, 1400 if folds == 1 else 800)
    own = dict(zip(_KEYS, chosen, strict=True))
    common |= {"warm_start": True, "unlabeled_batch": 96}
    return common | own | {"sigma_learning_rate": own["learning_rate"]}, budget
