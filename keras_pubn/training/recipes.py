"""The settings that a config leaves open, by recipe and by kind of input."""

import math
from typing import Any

from keras_pubn.config import RISK_KEYS, Config
from keras_pubn.data.splits import Fold
from keras_pubn.data.store import FeatureStore, Layout
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError
from keras_pubn.models.candidates import LONG_TEXT_TERMS
from keras_pubn.training import image_recipes
from keras_pubn.training.first_stage import LEAST_FOLDS

# With this many positives, one holdout measures well enough and an ensemble adds little.
_MANY_POSITIVES = 5000
# Pseudo-labels are smooth, so that a small network learns them in few steps.
_ON_PSEUDO_LABELS: dict[str, Any] = {
    "width": 64,
    "dropout": 0.25,
    "learning_rate": 6e-3,
    "epochs": 4,
    "refine_rounds": 0,
}


def learner_choice(config: Config, pixels: bool, own_network: bool) -> str:
    """Return `config.learner`, or "network" where nothing else can be trained."""
    obstacles = {
        "--recipe paper": config.recipe == "paper",
        f"--method {config.method}": config.method != "pubn",
        "a network of your own": own_network,
        "images without --encoder": pixels,
    }
    obstacle = next((name for name, there in obstacles.items() if there), None)
    if config.learner not in ("auto", "network") and obstacle:
        raise PUbNError(
            f"--learner {config.learner} does not go with {obstacle}, which only a network can "
            "train. Use --learner auto."
        )
    asks_for_a_network = config.learner == "auto" and config.network not in ("mlp", "table")
    return "network" if obstacle or asks_for_a_network else config.learner


def fold_count(task: Task, config: Config) -> int:
    """Return the number of folds, each of which trains a model."""
    if config.folds:
        return config.folds
    if task.fixed_fold or config.recipe == "paper" or task.counts["positive"] >= _MANY_POSITIVES:
        return 1
    return 3 if task.schema.kind == "images" and not config.encoder else 5


def resolve(config: Config, store: FeatureStore, folds: list[Fold], blends: bool) -> Config:
    """Fill in the settings that `config` leaves open. `blends` is whether trees join a network."""
    config, layout = config.replace(folds=len(folds)), store.layout
    unlabeled = len(folds[0].train.unlabeled)
    if config.recipe == "paper":
        config = config.with_defaults(**_paper_recipe(config, layout, unlabeled))
        return _with_augmentation(config, store, folds[0])
    config = _with_pseudo_labels(config, blends)
    if "pixels" in dict(layout):
        config = config.with_defaults(augmentation="auto")
    config = _with_augmentation(config, store, folds[0])
    return config.with_defaults(**_default_recipe(config, layout, unlabeled, len(folds)))


def _with_pseudo_labels(config: Config, blends: bool) -> Config:
    """In a blend the network learns from pseudo-labels, unless a setting asks for the risk."""
    searched = config.search.space if config.search else {}
    usual = Config.model_fields
    asks = any(key in searched or getattr(config, key) != usual[key].default for key in RISK_KEYS)
    if asks or not blends or (config.folds or 0) < LEAST_FOLDS:
        return config.replace(guided=False)
    return config.with_defaults(guided=True)


def _with_augmentation(config: Config, store: FeatureStore, fold: Fold) -> Config:
    for_pixels = ("auto", "photo", "warp", "bend", "shift")
    fitting = for_pixels if "pixels" in dict(store.layout) else ("dropout",)
    if config.augmentation not in ("none", *fitting):
        raise PUbNError(
            f"augmentation={config.augmentation} does not fit this input. Use none or {fitting[0]}."
        )
    searched = config.search.space if config.search else {}
    if (config.mixup or "mixup" in searched) and "pixels" not in dict(store.layout):
        raise PUbNError("mixup is for images without --encoder. Leave it out.")
    if config.augmentation != "auto":
        return config
    return config.replace(augmentation=image_recipes.choose_augmentation(config, store, fold))


def _paper_recipe(config: Config, layout: Layout, unlabeled: int) -> dict[str, Any]:
    """The settings of the authors' published experiments."""
    shape = dict(layout).get("pixels", [None])[0]
    settings: dict[str, Any] = {
        "network": "paper_mlp",
        "epochs": 50,
        "positive_batch": 10,
        "negative_batch": 10,
        "unlabeled_batch": 120,
        "optimizer": "amsgrad",
        "schedule": "constant",
        "weight_decay": 1e-4,
        "learning_rate": 1e-3,
        "sigma_learning_rate": 1e-3,
        "calibrate": False,
        "baselines": False,
    }
    if shape and shape[2] == 3:
        settings |= {"network": "paper_resnet18", "epochs": 200, "schedule": "steps"}
        # Skipping rows would change the statistics of batch normalisation.
        settings |= {"unlabeled_batch": 100, "skip_zero_weights": False}
    elif shape and shape[0] >= 16:
        settings |= {"network": "paper_convnet", "epochs": 100}
    batch = config.with_defaults(**settings).unlabeled_batch
    return {
        **settings,
        "steps_per_epoch": math.ceil(unlabeled / batch),
        **config.paper.get(config.method, {}),
    }


def _default_recipe(config: Config, layout: Layout, unlabeled: int, folds: int) -> dict[str, Any]:
    """`config.augmentation` must be settled, since photos get a deeper network than drawings."""
    features = dict(layout)
    settings: dict[str, Any]
    if "pixels" in features:
        settings, (passes, least, most) = image_recipes.settings_for(config, folds)
    elif "terms" in features:
        settings = {"augmentation": "dropout", "dropout": 0.5}
        # Long texts hold many words that no labeled row has, which only self-training picks up.
        if features["terms"][0][0] >= LONG_TEXT_TERMS:
            settings |= {"refine_rounds": 3, "refine_share": 0.9}
        passes, least, most = 20, 300, 3000
    elif config.encoder:
        settings = {"augmentation": "dropout", "dropout": 0.6}
        settings |= {"refine_rounds": 2, "refine_share": 0.9}
        passes, least, most = 15, 300, 4000
    else:
        settings = {"augmentation": "dropout", "network": "table", "dropout": 0.1, "width": 128}
        passes, least, most = 15, 300, 4000
    if config.guided:
        settings |= _ON_PSEUDO_LABELS | {
            "dropout": max(settings["dropout"], _ON_PSEUDO_LABELS["dropout"])
        }
        passes, least, most = 7, 200, 800
    chosen = config.with_defaults(**settings)
    steps = min(max(passes * unlabeled / chosen.unlabeled_batch, least), most)
    epochs = settings.get("epochs", Config.model_fields["epochs"].default)
    return {**settings, "steps_per_epoch": math.ceil(steps / epochs)}
