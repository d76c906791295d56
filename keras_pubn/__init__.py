"""Learning from positive, unlabeled and biased negative (PUbN) data with Keras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_pubn.cli.compare_runs import compare
    from keras_pubn.errors import PUbNError
    from keras_pubn.estimator import PUbNClassifier
    from keras_pubn.hypermodel import PUbNHyperModel
    from keras_pubn.method.bound import error_bound, linear_rademacher
    from keras_pubn.method.interleaving import interleave
    from keras_pubn.method.metrics import EstimatedAUC, EstimatedPrecision, EstimatedRecall
    from keras_pubn.method.model import PUbNModel
    from keras_pubn.method.newer import VPU, DistPU, TEDn
    from keras_pubn.method.risk_batch import RiskBatch
    from keras_pubn.method.risks import Risk, choose_eta
    from keras_pubn.own_network import FittedNetwork, fit_network
    from keras_pubn.review.api import Review
    from keras_pubn.runs.server import serve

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
    "DistPU": "method.newer",
    "EstimatedAUC": "method.metrics",
    "EstimatedPrecision": "method.metrics",
    "EstimatedRecall": "method.metrics",
    "FittedNetwork": "own_network",
    "PUbNClassifier": "estimator",
    "PUbNError": "errors",
    "PUbNHyperModel": "hypermodel",
    "PUbNModel": "method.model",
    "Review": "review.api",
    "Risk": "method.risks",
    "RiskBatch": "method.risk_batch",
    "TEDn": "method.newer",
    "VPU": "method.newer",
    "choose_eta": "method.risks",
    "compare": "cli.compare_runs",
    "error_bound": "method.bound",
    "fit_network": "own_network",
    "interleave": "method.interleaving",
    "linear_rademacher": "method.bound",
    "serve": "runs.server",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
