"""How the rows got their labels, as far as the labels themselves show it.

Every reading fits any table, but real tables make one much likelier: see docs/estimates.md.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit
from scipy.stats import norm

from keras_pubn.roles import Groups
from keras_pubn.training.metrics import area

LabeledBy = Literal["found", "checked", "random"]
READINGS = {"found": ("fair", "uneven"), "checked": ("checked", "ruled"), "random": ("random",)}

# Logistic models of the signs, each with its intercept first. benchmarks/readings.py fits them.
_CHECKED = np.array([-2.63, 3.57, 2.96, -0.84, 3.7, -3.19, 6.43, -7.21])
_UNEVEN = np.array([1.0, 2.6, -1.35])
_HALF_TRUSTED = 20  # positives. With few, the signs are mostly noise.
# Left as fitted, an unlikely way would set the end of nearly every 90% interval.
_SHARPNESS, _LEAN_TO_FAIR, _LEAN_TO_FOUND = 2.5, -0.5, -0.1
_SURE_BY_AUC = 3  # log-odds. A few extra positives hardly move an AUC.
_CLEAR = 0.3  # A row looks positive down to so many sds below the middle of P.
# How well chosen rows can be told from blank ones: the AUC's mean and sd, and where a rule begins.
_CHOSEN_AUC, _CHOSEN_SD, _RULE_AUC = 0.8, 0.08, 0.93
# The say of the models of the labeled rows alone, which ranked best under each reading.
_SAY_IF_CHECKED, _SAY_IF_RULED = 0.95, 0.55
_SAY_GROWS = (0.05, 0.3)  # between these chances that the rows were checked
# With few positives such models are weak, most of all on text, and a wrong reading costs most.
_HALF_THE_SAY, _HALF_THE_SAY_ON_TEXT = 25, 150  # positives


class Ways(NamedTuple):
    """The chance of each way of labeling."""

    fair: float = 0.0  # positives were found, and are a fair sample of all positives
    uneven: float = 0.0  # the ones that were found are the obvious ones, or of some kinds
    checked: float = 0.0  # rows were checked, and some kinds of row more than others
    ruled: float = 0.0  # a rule chose them, so that rows like the blank ones were never checked
    random: float = 0.0


@dataclass(frozen=True)
class Reading:
    ways: Ways
    source: Literal["given", "estimated"] = "estimated"
    positives: float = np.inf  # what the labeled ones count for

    @property
    def chances(self) -> dict[str, float]:
        return {name: sum(getattr(self.ways, way) for way in own) for name, own in READINGS.items()}

    @property
    def value(self) -> str:
        return max(self.chances, key=self.chances.__getitem__)

    def say_of_labels(self, only_text: bool = False) -> float:
        """None while found is far likelier: such models then cost more than they could gain."""
        _, _, checked, ruled, random = self.ways
        other = checked + ruled + random
        say = (_SAY_IF_CHECKED * (checked + random) + _SAY_IF_RULED * ruled) / (other or 1)
        half = _HALF_THE_SAY_ON_TEXT if only_text else _HALF_THE_SAY
        say /= 1 + (half / self.positives) ** 2
        return float(say * np.interp(other, _SAY_GROWS, [0, 1]))

    def as_json(self) -> dict[str, Any]:
        ways = {name: round(chance, 3) for name, chance in self.ways._asdict().items()}
        return {"value": self.value, "source": self.source, "ways": ways}


PAPERS = Reading(Ways(fair=1.0), "given")


class Looks(NamedTuple):
    """Held-out scores of P, of bN and of the blank rows. Without negatives there is only one."""

    positive: Groups  # by a model of P against the rest
    negative: Groups | None = None  # of bN against the rest
    between: Groups | None = None  # of P against bN


def weigh(
    looks: Looks, given: LabeledBy | None = None, worth: float = 1.0, set_apart: bool = False
) -> Reading:
    """`worth` is what a labeled row counts for.

    The labeled rows may be `set_apart` by a column that the looks never saw. It may have been
    filled in as they were checked, or it may be the rule that chose them.
    """
    positives = worth * len(looks.positive.positive)

    def chance(model: np.ndarray, signs: list[float], lean: float) -> float:
        trust = positives / (positives + _HALF_TRUSTED)
        return float(expit(_SHARPNESS * (trust * model @ [1, *signs] + lean)))

    uneven = chance(_UNEVEN, signs_of_uneven(looks.positive), _LEAN_TO_FAIR)
    if given == "random":
        return Reading(Ways(random=1.0), "given", positives)
    if given == "found" or looks.negative is None or looks.between is None:
        return Reading(Ways(1 - uneven, uneven), "given" if given else "estimated")
    signs = signs_of_checked(looks.positive, looks.negative, looks.between)
    checked = 1.0 if given else chance(_CHECKED, signs, _LEAN_TO_FOUND)
    apart = _apart(looks.positive, looks.negative)
    ruled = float(expit(3 * (_log_odds(apart) - logit(_RULE_AUC))))
    random = _chance_of_random(looks.positive, apart, worth)
    if set_apart:
        checked, ruled, random = max(checked, random), max(ruled, 0.5), 0.0
    found, checked = (1 - random) * (1 - checked), (1 - random) * checked
    ways = Ways(
        found * (1 - uneven), found * uneven, checked * (1 - ruled), checked * ruled, random
    )
    return Reading(ways, "given" if given else "estimated", positives)


def _chance_of_random(scores: Groups, apart: float, worth: float) -> float:
    """Labeled rows then look like blank ones, and are as common at the top as anywhere."""
    labeled, cut = np.concatenate(scores[:2]), np.median(scores.positive)
    sizes = worth * np.array([len(labeled), len(scores.unlabeled)])
    luck = np.sqrt((1 / sizes).sum() / 8)
    odds = norm.logpdf(max(apart, 0.5), 0.5, luck)
    odds -= norm.logpdf(apart, _CHOSEN_AUC, np.hypot(_CHOSEN_SD, luck))
    top = worth * np.array([(labeled >= cut).sum(), (scores.unlabeled >= cut).sum()]) + 0.5
    excess, luck = -np.diff(np.log(top / sizes))[0], np.sqrt((1 / top).sum())
    at_top = norm.logpdf(excess, 0, luck) - norm.logpdf(excess, 1, np.hypot(1, luck))
    return float(expit(min(odds, _SURE_BY_AUC) + at_top))


def signs_of_checked(positive: Groups, negative: Groups, between: Groups) -> list[float]:
    """Whoever checks rows picks P and bN alike, so their two models learn that choice in common."""
    clear = between.map(lambda scores: scores > np.median(between.positive) - _CLEAR)
    # Among the rows that look positive, do the labeled ones look more like the negatives?
    like_negatives = 1.0
    if clear.positive.any() and clear.unlabeled.sum() > 5:
        like_negatives = area(
            negative.positive[clear.positive], negative.unlabeled[clear.unlabeled]
        )
    areas = [
        _apart(positive, negative),
        area(between.negative, between.unlabeled),
        area(positive.positive, positive.negative),
        min(like_negatives, 0.9),
    ]
    return [*map(_log_odds, areas), *map(_correlation, positive, negative)]


def signs_of_uneven(scores: Groups) -> list[float]:
    """The log-odds that a row is labeled, among the clearest third of P and among the next."""
    cuts = np.quantile(scores.positive, [2 / 3, 1 / 3])
    blank = np.diff([0, *(scores.unlabeled >= cuts[:, None]).sum(axis=1)])
    return np.log((len(scores.positive) / 3 + 1) / (blank + 1)).tolist()


def _apart(positive: Groups, negative: Groups) -> float:
    """The AUC of the labeled rows against the blank ones."""
    either = [np.logaddexp(a, b) for a, b in zip(positive, negative, strict=True)]
    return area(np.concatenate(either[:2]), either[2])


def _log_odds(auc: float) -> float:
    return float(logit(np.clip(auc, 0.01, 0.99)))


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.cov(one, other, bias=True)[0, 1] / (one.std() * other.std() + 1e-12))
