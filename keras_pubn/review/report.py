"""Report a review: a methods paragraph, a PRISMA 2020 flow diagram, and report.html.

A *flow* is the dictionary of the diagram's counts, as `pubn status --methods --json` prints it.
"""

from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np
from scipy.special import betaincinv

from keras_pubn import __version__
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review import messages
from keras_pubn.review.cells import Kind
from keras_pubn.review.events import Decided, Joined
from keras_pubn.review.history import History
from keras_pubn.review.status import Status
from keras_pubn.review.stop import EARLY_REPLAYS, WEIGHTS
from keras_pubn.review.store import Store
from keras_pubn.runs.report import plots
from keras_pubn.runs.report.templates import templates

Flow = dict[str, Any]
Box = list[str]  # the lines of one box of the diagram

_TOP_ROWS = 10
_MOST_BINS, _BIN_ROWS = 5, 10
# What to call an item, their origin, looking at one, a positive and a negative.
_WORDS = {
    "papers": ("record", "The search found", "screened", "included", "excluded"),
    "rows": ("row", "The data had", "checked", "confirmed", "rejected"),
    "images": ("image", "The collection had", "checked", "confirmed", "rejected"),
}
_TEMPLATE = templates().from_string(
    resources.files("keras_pubn.review").joinpath("report.html").read_text("utf-8")
)


def flow_of(history: History, found: dict[str, int]) -> Flow:
    """Count the records at each stage. `found` has each source's number of them, if known."""
    corpus, size = history.corpus, len(history.known)
    found = dict(found or {"the data": size})
    in_conflict = corpus.with_copies(history.conflicts) & history.answered
    included, excluded, _ = np.bincount(history.answers[~in_conflict], minlength=3).tolist()
    included_before, excluded_before, _ = np.bincount(corpus.labels, minlength=3).tolist()
    return {
        "found": found,
        "duplicates": corpus.duplicates,
        "from_elsewhere": size - sum(found.values()) + corpus.duplicates,  # labeled, in no source
        "records": size,
        "included_before": included_before,
        "excluded_before": excluded_before,
        "screened": int(history.answered.sum()),
        "included": included,
        "excluded": excluded,
        "conflicts": int(in_conflict.sum()),
        "skipped": int(history.skipped.sum()),
        "never_read": len(history.waiting(history.undecided)),
    }


def diagram(flow: Flow, status: Status, kind: Kind) -> list[tuple[Box, Box]]:
    """Return the diagram's stages in order: a box for what stays, and one for what goes."""

    def box(counts: dict[str, int], always: int = 1) -> Box:
        """A line with a count of 0 is left out, unless it is among the first `always`."""
        shown = (what for at, what in enumerate(counts) if counts[what] or at < always)
        return [f"{what[0].upper()}{what[1:]}: {counts[what]:,}" for what in shown]

    item, _, screened, included, excluded = _WORDS[kind]
    found, removed, sought, unread = "in the data", "not checked", included, "Never read"
    if kind == "papers":  # PRISMA's own words
        found, removed = "identified", "removed before screening"
        sought = "Reports sought for retrieval"
        unread = "Records marked as ineligible by automation tools (never read)"
    sources = {
        f"{item}s {found}": sum(flow["found"].values()),
        **{f"In {name}": count for name, count in flow["found"].items()},
        "From other sources": flow["from_elsewhere"],
    }
    unscreened = {
        f"Duplicate {item}s removed": flow["duplicates"],
        unread if status["stop"] else "Not read yet": flow["never_read"],
        "Skipped, with no decision": flow["skipped"],
        f"{included} beforehand": flow["included_before"],
        f"{excluded} beforehand": flow["excluded_before"],
    }
    not_included = {f"{item}s {excluded}": flow["excluded"], "Decided both ways": flow["conflicts"]}
    in_all = flow["included_before"] and flow["included_before"] + flow["included"]
    return [
        (box(sources), box({f"{item}s {removed}": sum(unscreened.values())} | unscreened, 2)),
        (box({f"{item}s {screened}": flow["screened"]}), box(not_included)),
        (box({sought: flow["included"], f"With those {included} beforehand": in_all}), []),
    ]


def paragraph(flow: Flow, status: Status, kind: Kind) -> str:
    """Describe the review for the methods section of a paper."""
    return " ".join([*_how_it_went(flow, status, kind), *_how_it_ended(flow, status, kind)])


def _how_it_went(flow: Flow, status: Status, kind: Kind) -> Iterator[str]:
    item, origin, screened, included, excluded = _WORDS[kind]
    each = ", ".join(f"{count:,} in {name}" for name, count in flow["found"].items())
    each = f" ({each})" if len(flow["found"]) > 1 else ""
    yield f"{origin} {_count(sum(flow['found'].values()), item)}{each}."
    added = flow["from_elsewhere"]
    added = f" and added {_count(added, item)} known from elsewhere" if added else ""
    yield f"We removed {_count(flow['duplicates'], 'duplicate')}{added},"
    yield f"which left {flow['records']:,}."
    if flow["included_before"] or flow["excluded_before"]:
        yield (
            f"Of these, we had {included} {flow['included_before']:,} and {excluded} "
            f"{flow['excluded_before']:,} beforehand."
        )
    who = f"A team of {status['team_size']} reviewers" if status["team_size"] > 1 else "We"
    yield (
        f"The {item}s were ranked with keras_pubn {__version__}, which learned from the decisions "
        f"as they came in. {who} {screened} {_count(flow['screened'], item)}, {included} "
        f"{flow['included']:,} and {excluded} {flow['excluded']:,}."
    )
    if status["copies"]:
        yield f"Of these, {status['copies']:,} took the decision of a copy."
    if twice := status["decided_twice"]:
        agreed = messages.agreement(status)
        yield f"Two reviewers {screened} {twice:,} of them independently, and {agreed}"
    if flow["conflicts"]:
        yield f"Disagreements on {_count(flow['conflicts'], item)} are not settled."
    elif status["agreed"] < twice:
        yield "All disagreements were settled."
    if flow["skipped"]:
        yield f"We skipped {flow['skipped']:,} more, without a decision."


def _how_it_ended(flow: Flow, status: Status, kind: Kind) -> Iterator[str]:
    item, _, _, included, _ = _WORDS[kind]
    target, unread = f"{status['target'] * 100:g}%", _count(flow["never_read"], item)
    if not status["undecided"]:
        yield f"No {item} was left unread."
        return
    if not status["stop"]:
        yield (
            f"The review is not finished: a recall of {target} has not been shown, with {unread} "
            "unread."
        )
    elif status["rows_to_stop_by_rule"]["strict"] == 0:
        yield (
            f"We stopped by the strict rule, with {unread} never read, when a test showed a recall "
            f"of at least {target} with 95% confidence. The test follows Callaghan and "
            "Müller-Hansen (2020), at a level that allows for repeated looks. It assumes that the "
            "decisions are right and that the ranking is no worse than random."
        )
    else:
        yield (
            f"We stopped by the early rule, with {unread} never read, at a target recall of "
            f"{target}. That rule is the test of Callaghan and Müller-Hansen (2020), with a "
            f"positive taken to be {WEIGHTS['early']:g} times as likely to be read next as a "
            f"negative. It gives no guarantee. In {EARLY_REPLAYS['replays']} replays of "
            f"{EARLY_REPLAYS['reviews']} published literature reviews with a target of 95%, it "
            f"fell short in {EARLY_REPLAYS['short']}, and its lowest recall was "
            f"{EARLY_REPLAYS['least']:.1%}."
        )
    if messages.is_audited(status):
        left = status["remaining"]
        yield (
            f"By a stratified random sample, {left['low']:,} to {left['high']:,} of the undecided "
            f"{item}s would be {included} (90% interval)."
        )
        if status["unaudited"]:
            yield (
                f"The sample did not cover {status['unaudited']:,} of them, and the interval "
                "allows that all of those would be."
            )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def render(store: Store, history: History, status: Status, ranked: np.ndarray | None) -> str | None:
    """Return report.html for the present state, or None while a training's own report holds.

    `ranked` is the latest ranking, if there is one.
    """
    corpus, metadata = history.corpus, store.metadata
    changes = [event.time for event in history.log.events if isinstance(event, Decided | Joined)]
    if len(changes) == 1 and not status["warnings"] and (corpus.ranks >= 0).any():
        return None
    if ranked is None:
        ranked = np.argsort(corpus.ranks)[(corpus.ranks < 0).sum() :]
    top = store.cells(ranked[history.known[ranked] == UNLABELED][:_TOP_ROWS]).set_index("id")
    flow = flow_of(history, metadata.found)
    return _TEMPLATE.render(
        status=status,
        messages=messages,
        run=str(store.run.folder),
        date=max(changes)[:16].replace("T", " "),
        is_papers=metadata.kind == "papers",
        stages=diagram(flow, status, metadata.kind),
        paragraph=paragraph(flow, status, metadata.kind),
        top=top[metadata.model_columns].to_dict("index"),  # People pass this page on.
        calibration=_calibration(history),
        model=store.get("model_report"),
    )


def _calibration(history: History) -> plots.Plot | None:
    """A reliability diagram of the trained model, on random answers that it was not trained on."""
    corpus, weights = history.corpus, np.ones(len(history.known))
    for sample in history.samples:
        weights[sample.drawn] = sample.weights()[sample.drawn]
    rows = np.unique(history.at_random)
    rows = rows[history.answered[rows] & (corpus.ranks[rows] >= 0)]
    if len(rows) < 2:
        return None
    points, bins = [], int(np.clip(len(rows) // _BIN_ROWS, 2, _MOST_BINS))
    for own in np.array_split(rows[np.argsort(corpus.probabilities[rows])], bins):
        shares = weights[own] / weights[own].sum()
        rate, size = shares @ (history.known[own] == POSITIVE), 1 / (shares @ shares)
        # Jeffreys' interval, at the effective sample size.
        low, high = betaincinv(rate * size + 0.5, (1 - rate) * size + 0.5, [0.05, 0.95])
        points.append((shares @ corpus.probabilities[own], rate, min(low, rate), max(high, rate)))
    predicted, observed, lows, highs = np.transpose(points)
    end = min(1.1 * float(np.max(points)), 1)
    return plots.Plot(
        plots.Axis("the model's probability", ".0%", 0, end),
        plots.Axis("share positive", ".0%", 0, end),
        [
            plots.Line("of your random answers", plots.BLUE, predicted, observed, (lows, highs)),
            plots.Line("if the model is right", plots.GRAY, [0, end], [0, end], dashed=True),
        ],
    )
