"""Learning from positive, unlabeled and biased negative (PUbN) data with Keras.

Hsieh, Niu and Sugiyama, "Classification from Positive, Unlabeled and Biased Negative Data",
ICML 2019. To read how the paper is implemented, start at `keras_pubn/method/__init__.py`.

From the most automatic way in to the least:

    PUbNClassifier   a scikit-learn estimator for tables, texts and arrays
    fit_network      every step of a method, for your own Keras network and data
    PUbNModel        one step, as a Keras model: with `Risk`, `interleave` and `choose_eta`
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_pubn.cli.comparing import compare as compare
    from keras_pubn.errors import PUbNError as PUbNError
    from keras_pubn.estimator import PUbNClassifier as PUbNClassifier
    from keras_pubn.hypermodel import PUbNHyperModel as PUbNHyperModel
    from keras_pubn.method.batches import interleave as interleave
    from keras_pubn.method.bound import error_bound as error_bound
    from keras_pubn.method.bound import linear_rademacher as linear_rademacher
    from keras_pubn.method.global_batch import RiskBatch as RiskBatch
    from keras_pubn.method.metrics import EstimatedAUC as EstimatedAUC
    from keras_pubn.method.metrics import EstimatedPrecision as EstimatedPrecision
    from keras_pubn.method.metrics import EstimatedRecall as EstimatedRecall
    from keras_pubn.method.model import PUbNModel as PUbNModel
    from keras_pubn.method.newer import VPU as VPU
    from keras_pubn.method.newer import DistPU as DistPU
    from keras_pubn.method.newer import TEDn as TEDn
    from keras_pubn.method.risks import Risk as Risk
    from keras_pubn.method.risks import choose_eta as choose_eta
    from keras_pubn.own_network import FittedNetwork as FittedNetwork
    from keras_pubn.own_network import fit_network as fit_network
    from keras_pubn.review.api import Review as Review
    from keras_pubn.runs.predicting import serve as serve

__version__ = "0.3.0"

# Names load on first use, so that `pubn --help` and `pubn inspect` never wait for TensorFlow.
_NAMES_BY_MODULE = {
    "cli.comparing": ["compare"],
    "errors": ["PUbNError"],
    "estimator": ["PUbNClassifier"],
    "hypermodel": ["PUbNHyperModel"],
    "method.batches": ["interleave"],
    "method.bound": ["error_bound", "linear_rademacher"],
    "method.global_batch": ["RiskBatch"],
    "method.metrics": ["EstimatedAUC", "EstimatedPrecision", "EstimatedRecall"],
    "method.model": ["PUbNModel"],
    "method.newer": ["DistPU", "TEDn", "VPU"],
    "method.risks": ["Risk", "choose_eta"],
    "own_network": ["FittedNetwork", "fit_network"],
    "review.api": ["Review"],
    "runs.predicting": ["serve"],
}
__all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
