"""Each row's state after the events of a review, as arrays that the statistics can use."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keras_pubn.estimates.counts import Remaining, count_left
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review.audit import Audit
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.events import FROM_THE_TOP, Asked, Drawn, EventLog, Joined

_MOST_PASSED_OVER = 0.1  # for each answer, if answers from the top are to correct the count


@dataclass(frozen=True)
class History:
    """What has happened to the rows of a corpus. A decision also holds for its row's copies."""

    corpus: Corpus
    log: EventLog
    known: np.ndarray  # each row's label, or else its answer
    inherited: np.ndarray  # whether that answer is a copy's
    skipped: np.ndarray  # whether the row was skipped
    read: np.ndarray  # the rows from the top that reviewers have come to, in the order of asking
    key_counts: np.ndarray  # how many keys had joined when each of those was asked
    joined: tuple[int, ...]  # how many keys there were after each addition of rows
    audits: tuple[Audit, ...]

    @classmethod
    def of(cls, corpus: Corpus, log: EventLog) -> "History":
        """Replay a log. Events about rows that have left the corpus do not count."""
        effective = log.current.effective
        rows = corpus.rows_of(effective)
        decisions = np.array([event.decision for event in effective.values()], str)[rows >= 0]
        rows = rows[rows >= 0]
        own = np.where(corpus.labels == UNLABELED, corpus.given, corpus.labels).astype("int8")
        own[rows[decisions == "positive"]], own[rows[decisions == "negative"]] = POSITIVE, NEGATIVE
        known, is_answer = own.copy(), own != corpus.labels
        for label in (NEGATIVE, POSITIVE):  # If copies disagree, the others are positive.
            known[corpus.with_copies(is_answer & (own == label)) & (own == UNLABELED)] = label
        reached = _reached_from_the_top(log)
        read = corpus.rows_of(reached)
        return cls(
            corpus=corpus,
            log=log,
            known=known,
            inherited=known != own,
            skipped=corpus.with_copies(rows[decisions == "skip"]) & (known == UNLABELED),
            read=read[read >= 0],
            key_counts=np.array(list(reached.values()), int)[read >= 0],
            joined=tuple(event.keys for event in log.events if isinstance(event, Joined)),
            audits=tuple(_audit(corpus, log, e) for e in log.events if isinstance(e, Drawn)),
        )

    @cached_property
    def answered(self) -> np.ndarray:
        """A mask of the rows that have an answer."""
        return self.known != self.corpus.labels

    @property
    def answers(self) -> np.ndarray:
        """Each row's answer, or UNLABELED."""
        return np.where(self.answered, self.known, UNLABELED).astype("int8")

    @property
    def undecided(self) -> np.ndarray:
        """The rows with neither a label nor an answer, skipped or not."""
        return np.flatnonzero(self.known == UNLABELED)

    @property
    def conflicts(self) -> np.ndarray:
        """The rows that were decided both ways."""
        return self.corpus.present(self.log.current.conflicts)

    @property
    def positives(self) -> int:
        """How many positives are known, by label or by answer."""
        return int((self.known == POSITIVE).sum())

    def waiting(self, rows: np.ndarray) -> np.ndarray:
        """Return those of `rows` that have been neither decided nor skipped."""
        return rows[(self.known[rows] == UNLABELED) & ~self.skipped[rows]]

    @property
    def open_in_audit(self) -> np.ndarray:
        """The distinct undecided rows of the last audit, with the skipped ones last."""
        drawn = self.audits[-1].drawn if self.audits else np.empty(0, int)
        return self.corpus.distinct(np.append(self.waiting(drawn), drawn[self.skipped[drawn]]))

    @property
    def samples(self) -> list[Audit]:
        """The usable part of each audit that has one."""
        return [part for audit in self.audits if (part := audit.usable_part(self.known))]

    @property
    def at_random(self) -> np.ndarray:
        """The rows that no ranking picked: decided probes, and the audits' usable parts."""
        probes = (key for key, e in self.log.current.effective.items() if e.how == "probe")
        return np.concatenate([self.corpus.present(probes), *(s.drawn for s in self.samples)])

    @property
    def later(self) -> np.ndarray:
        """A mask of the rows that joined after the last row of `read` was asked."""
        return self.corpus.keys >= (self.key_counts.max() if len(self.read) else np.inf)

    def hand_picked(self) -> np.ndarray:
        """Return a mask of the answers that a person selected, which are no evidence for a count.

        Those are rows that were looked up, rows of an audit that is not usable, and all rows from
        the top while many are passed over. Whoever marks only the negatives, or skips the hard
        rows, would otherwise move the count.
        """
        corpus = self.corpus
        passed_over = self.skipped | corpus.with_copies(self.waiting(self.read))
        not_random = self.answered & ~corpus.with_copies(self.at_random)
        if passed_over.sum() > _MOST_PASSED_OVER * not_random.sum():
            return not_random
        asked = corpus.mask_of(event.key for event in self.log.asked)
        looked_up = ~asked & ~corpus.with_copies(corpus.given != UNLABELED)
        audited = corpus.mask_of(event.key for event in self.log.asked if event.how == "audit")
        return not_random & (looked_up | audited)

    def model_count(self) -> Remaining | None:
        """Return a trained model's count of the undecided positives, corrected by the answers."""
        corpus, rows = self.corpus, self.corpus.keys >= 0
        if corpus.rates is None:
            return None
        scores, known = corpus.scores[rows], self.known[rows]
        at_random, by_hand = corpus.with_copies(self.at_random)[rows], self.hand_picked()[rows]
        later = self.later[rows]
        return count_left(corpus.rates, scores, known, at_random, later=later, by_hand=by_hand)


def _reached_from_the_top(log: EventLog) -> dict[int, int]:
    """Each round's keys down to the last one decided, each with the number of keys at that time.

    The order is that of asking, so neither sorting a sheet nor filling in the positives first
    can fake a long run of negatives. Rows that lay on one reviewer's sheet while another read on
    count as reached too, or the likeliest rows could wait there behind such a run. The one row on
    a page is merely unread.
    """
    decided = {(e.round, e.key) for e in log.decided if e.key in log.current.effective}
    first: dict[tuple[int, int], tuple[Asked, int]] = {}
    key_count = 0
    for event in log.events:
        if isinstance(event, Joined):
            key_count = event.keys
        elif isinstance(event, Asked) and event.how in FROM_THE_TOP:
            first.setdefault((event.round, event.key), (event, key_count))
    asked = list(first.values())

    # Positions in `asked`: the furthest that each round and each reviewer has come.
    by_round, by_reviewer = {}, {}
    for at, (event, _) in enumerate(asked):
        if event.how == "listed" or (event.round, event.key) in decided:
            by_round[event.round] = by_reviewer[event.reviewer] = at
    by_others = {
        name: max((at for other, at in by_reviewer.items() if other != name), default=-1)
        for name in {event.reviewer for event, _ in asked} - {None}
    }
    reached: dict[int, int] = {}
    for at, (event, key_count) in enumerate(asked):
        is_overtaken = not event.on_page and at < by_others.get(event.reviewer, -1)
        if at <= by_round.get(event.round, -1) or is_overtaken:
            reached.setdefault(event.key, key_count)
    return reached


def _audit(corpus: Corpus, log: EventLog, drawn: Drawn) -> Audit:
    by_key = drawn.strata_by_key()
    later = corpus.keys >= len(by_key)
    strata = np.append(by_key, np.int8(-1))[np.where(later, -1, corpus.keys)]
    rows = corpus.present(log.rounds.get(drawn.round, ()))
    decided = corpus.rows_of(event.key for event in log.decided if event.round == drawn.round)
    reached = np.flatnonzero(np.isin(rows, decided)).max(initial=-1) + 1
    return Audit(strata, rows, later, int(reached))
