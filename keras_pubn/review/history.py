"""What a record amounts to, by row number. A decision also holds for its row's copies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review import audit
from keras_pubn.review.audit import Audit
from keras_pubn.review.pool import Interval, Pool
from keras_pubn.review.record import FROM_THE_TOP, Asked, Drawn, Joined, Record
from keras_pubn.review.team import Team


@dataclass(frozen=True)
class History:
    known: np.ndarray  # each row's role by its label, or else by its answer
    answered: np.ndarray  # whether that role is an answer
    inherited: np.ndarray  # whether that answer is a copy's
    skipped: np.ndarray  # whether the row was skipped
    conflicts: np.ndarray  # the rows with two decisions that clash
    read: np.ndarray  # the rows from the top that the reviewer has come to, in the order of asking
    keys_then: np.ndarray  # how many keys had joined when each of those was asked
    joined: tuple[int, ...]  # how many had joined after each addition
    audits: tuple[Audit, ...]
    probes: np.ndarray  # the rows that were drawn to narrow the count, and then decided
    later: np.ndarray  # whether the row joined after the last of those in `read` was asked
    record: Record

    @classmethod
    def of(cls, record: Record, pool: Pool) -> "History":
        """Events about rows that are gone do not count."""
        decisions = record.standing.decisions
        rows = pool.rows_of(decisions)
        words = np.array([event.decision for event in decisions.values()], str)[rows >= 0]
        rows = rows[rows >= 0]
        own = np.where(pool.labels == UNLABELED, pool.given, UNLABELED)
        own[rows[words == "positive"]], own[rows[words == "negative"]] = POSITIVE, NEGATIVE
        answers = np.full_like(pool.labels, UNLABELED)
        for label in (NEGATIVE, POSITIVE):
            answers[pool.with_copies(own == label)] = label
        answers = np.where(own == UNLABELED, answers, own)
        known = np.where(pool.labels == UNLABELED, answers, pool.labels).astype("int8")
        come_to = _come_to(record)
        read, keys_then = pool.rows_of(come_to), np.array(list(come_to.values()), int)
        return cls(
            known=known,
            answered=known != pool.labels,
            inherited=answers != own,
            skipped=pool.with_copies(rows[words == "skip"]) & (known == UNLABELED),
            conflicts=pool.present(record.standing.conflicts),
            read=read[read >= 0],
            keys_then=keys_then[read >= 0],
            joined=tuple(event.keys for event in record.events if isinstance(event, Joined)),
            probes=pool.present(key for key, e in decisions.items() if e.how == "probe"),
            later=pool.keys >= (keys_then.max() if len(keys_then) else np.inf),
            audits=tuple(_audit(record, e, pool) for e in record.events if isinstance(e, Drawn)),
            record=record,
        )

    @cached_property
    def team(self) -> Team:
        return Team.of(self.record)

    def audited(self) -> Interval:
        """What the audits say is left. A row outside them has the share of known positives."""
        share = np.full(len(self.known), self.positives / len(self.known))
        return audit.remaining(self.samples, self.known, share)

    @property
    def at_random(self) -> np.ndarray:
        """The rows that no ranking picked: probes, and those of the audits that count."""
        return np.concatenate([self.probes, *(sample.drawn for sample in self.samples)])

    @property
    def undecided(self) -> np.ndarray:
        return np.flatnonzero(self.known == UNLABELED)

    @property
    def answers(self) -> np.ndarray:
        return np.where(self.answered, self.known, UNLABELED).astype("int8")

    @property
    def positives(self) -> int:
        return int((self.known == POSITIVE).sum())

    def waiting(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that have been neither decided nor skipped."""
        return rows[(self.known[rows] == UNLABELED) & ~self.skipped[rows]]

    @property
    def open_in_audit(self) -> np.ndarray:
        """The undecided rows of the last audit, with those that were skipped last."""
        drawn = self.audits[-1].drawn if self.audits else self.read[:0]
        return np.append(self.waiting(drawn), drawn[self.skipped[drawn]])

    @property
    def samples(self) -> list[Audit]:
        """Of each audit that counts, the part that does."""
        return [sample for one in self.audits if (sample := one.sample(self.known))]


def _come_to(record: Record) -> dict[int, int]:
    """Each round's keys down to the last one answered, each with the size of the pool then.

    The order is that of asking, so neither sorting a sheet nor filling in the positives first
    can fake a long run of negatives. Rows that were kept on one reviewer's sheet while another
    read on were passed over too, or the likeliest rows could wait there behind a dry run. The one
    row on a page is merely unread.
    """
    standing = record.standing.decisions
    answered = {(event.round, event.key) for event in record.decided if event.key in standing}
    first: dict[tuple[int, int], tuple[Asked, int]] = {}
    keys = 0
    for event in record.events:
        if isinstance(event, Joined):
            keys = event.keys
        elif isinstance(event, Asked) and event.how in FROM_THE_TOP:
            first.setdefault((event.round, event.key), (event, keys))
    asked = list(first.values())
    reached = {
        event.round: at
        for at, (event, _) in enumerate(asked)
        if event.how == "listed" or (event.round, event.key) in answered
    }
    latest = {asked[at][0].reviewer: at for at in sorted(reached.values())}
    overtaken = {
        name: max((at for other, at in latest.items() if other != name), default=-1)
        for name in {event.reviewer for event, _ in asked} - {None}
    }
    come_to: dict[int, int] = {}
    for at, (event, keys) in enumerate(asked):
        is_overtaken = not event.on_page and at < overtaken.get(event.reviewer, -1)
        if at <= reached.get(event.round, -1) or is_overtaken:
            come_to.setdefault(event.key, keys)
    return come_to


def _audit(record: Record, drawn: Drawn, pool: Pool) -> Audit:
    by_key = drawn.by_key()
    later = pool.keys >= len(by_key)
    strata = np.append(by_key, np.int8(-1))[np.where(later, -1, pool.keys)]
    rows = pool.present(record.rounds.get(drawn.round, ()))
    own = pool.rows_of(event.key for event in record.decided if event.round == drawn.round)
    reached = np.flatnonzero(np.isin(rows, own)).max(initial=-1) + 1
    return Audit(strata, rows, later, int(reached))
