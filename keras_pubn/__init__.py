"""Learning from positive, unlabeled and biased negative (PUbN) data with Keras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_pubn.actions.comparing import compare
    from keras_pubn.actions.serving import serve
    from keras_pubn.bound import error_bound, linear_rademacher
    from keras_pubn.errors import PUbNError
    from keras_pubn.estimator import PUbNClassifier
    from keras_pubn.hypermodel import PUbNHyperModel
    from keras_pubn.learners.neural.interleaving import interleave
    from keras_pubn.learners.neural.metrics import EstimatedAUC, EstimatedPrecision, EstimatedRecall
    from keras_pubn.learners.neural.model import PUbNModel
    from keras_pubn.learners.neural.risk_batch import RiskBatch
    from keras_pubn.learners.neural.risks import VPU, DistPU, TEDn
    from keras_pubn.methods import Risk, choose_eta
    from keras_pubn.own_network import FittedNetwork, fit_network
    from keras_pubn.review.api import Review

__version__ = "0.3.0"

__all__ = [
    "DistPU",
    "EstimatedAUC",
    "EstimatedPrecision",
    "EstimatedRecall",
    "FittedNetwork",
    "PUbNClassifier",
    "PUbNError",
    "PUbNHyperModel",
    "PUbNModel",
    "Review",
    "Risk",
    "RiskBatch",
    "TEDn",
    "VPU",
    "choose_eta",
    "compare",
    "error_bound",
    "fit_network",
    "interleave",
    "linear_rademacher",
    "serve",
]

# Names load on first use, so that `pubn --help` and `pubn inspect` never wait for TensorFlow.
_MODULES = {
    "DistPU": "learners.neural.risks",
    "EstimatedAUC": "learners.neural.metrics",
    "EstimatedPrecision": "learners.neural.metrics",
    "EstimatedRecall": "learners.neural.metrics",
    "FittedNetwork": "own_network",
    "PUbNClassifier": "estimator",
    "PUbNError": "errors",
    "PUbNHyperModel": "hypermodel",
    "PUbNModel": "learners.neural.model",
    "Review": "review.api",
    "Risk": "methods",
    "RiskBatch": "learners.neural.risk_batch",
    "TEDn": "learners.neural.risks",
    "VPU": "learners.neural.risks",
    "choose_eta": "methods",
    "compare": "actions.comparing",
    "error_bound": "bound",
    "fit_network": "own_network",
    "interleave": "learners.neural.interleaving",
    "linear_rademacher": "bound",
    "serve": "actions.serving",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
