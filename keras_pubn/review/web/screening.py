"""What the page shows. Decisions go on record at once, and the rest catches up behind."""

import itertools
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_pubn.data.notation import name_key
from keras_pubn.errors import PUbNError
from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review import cells, notes, search, sheets, team, words
from keras_pubn.review.history import History
from keras_pubn.review.record import Asked, Decision, How, Record, Shown
from keras_pubn.review.session import Session
from keras_pubn.review.standing import Live, Standing

Chosen = tuple[int, How] | None

_CURVE_POINTS = 200
_CAPTION_CHARACTERS = 120
_MOST_FOUND = 20
_SAYS_LITTLE = re.compile(r"\d+|[a-z]")


class Screening:
    """For a `second` opinion, it shows nothing that depends on what another reviewer said."""

    def __init__(self, session: Session, second: bool = False) -> None:
        self.session, self.second = session, second
        self._about = session.store.about
        self._rank_again()
        self._worker = ThreadPoolExecutor(1)
        self._catching_up: Future[None] | None = None
        self._captions: dict[int, str] = {}
        self._skipped: list[int] = []  # here, in order
        self._later: Screening | None = None
        self._opening = threading.Lock()

    def current(self) -> "Screening":
        """This one, or a new one if rows were added. One request keeps to one set of rows."""
        with self._opening:
            latest = self._later or self
            if latest.session.store.is_outdated:
                latest._worker.shutdown(wait=False)
                latest = self._later = Screening(latest.session.current(), self.second)
        return latest

    def close(self) -> None:
        (self._later or self)._worker.shutdown()

    def refuse_if_blind(self) -> None:
        if self.second:
            raise PUbNError("A page for second opinions shows nothing of the others' decisions.")

    def decide(
        self, name: str, decision: Decision, saw: Sequence[str], auditing: bool = False
    ) -> dict[str, Any]:
        """The `time` of the decision if it was recorded, whether it made a `clash`, and all that
        `next_row` gives."""
        row = self._row_of(name)
        if decision != "skip" and (missing := self._missing_image(row)):
            raise PUbNError(missing)
        try:
            with self.session.changing():
                event = self.session.decide(row, decision, saw)
                self._skipped.append(row if decision == "skip" else -1)
                clash = row in self.session.history().conflicts and decision != "skip"
                result = {"time": event and event.time, "clash": clash and not self.second}
                return result | self.next_row(auditing, again=False)
        finally:
            self._catch_up()  # last, since it would slow all of that down

    def undo(self, name: str, time: str) -> dict[str, Any]:
        """Take back the decision made at that `time`, unless another has replaced it."""
        event = self.session.decide(self._row_of(name), "undo", [time])
        self._catch_up()
        return {"time": event and event.time, "undone": self.row(name)}

    def note(self, name: str, text: str) -> None:
        self.session.note(self._row_of(name), text)

    def audit(self) -> str:
        """Draw one, unless the last has open rows. Returns what to expect of it."""
        self.refuse_if_blind()
        self._skipped.clear()
        margin = self.session.ask(audit=True).margin
        return "" if margin is None else words.audit_outlook(margin)

    def _catch_up(self) -> None:
        if self._catching_up:
            self._catching_up.cancel()  # only if it has not begun
        self._catching_up = self._worker.submit(self._update)
        # A failure is logged by this, and would otherwise pass unseen.
        self._catching_up.add_done_callback(lambda done: done.cancelled() or done.result())

    def _update(self) -> None:
        if not self.session.store.is_outdated:
            self.session.status()  # which the report shows
            self._rank_again()

    def _rank_again(self) -> None:
        self._ranked, self._ranker = self.session.rank(self.session.history().known)

    def next_row(self, auditing: bool, again: bool = True) -> dict[str, Any]:
        """The row to decide, or else why there is none, and how many rows of an audit are open.

        With `again`, as after a reload, it is the row that the reviewer had, if that is still free.
        """
        session = self.session
        with session.changing():
            history = session.history()
            audit = session.pool.once(history.open_in_audit[: 0 if self.second else None])
            held = self._held_on_other_pages(history.record)
            free = audit[~np.isin(audit, [*held, *self._passed()])] if auditing else audit[:0]
            chosen: Chosen = (free[0], "audit") if len(free) else self._ask(history, again)
            if chosen:
                self._hold(*chosen)
            shown = chosen and self._shown(*chosen)
        why_none = "" if shown else words.why_no_row(session.state()[1].as_json(), self.second)
        return {"row": shown, "audit_left": len(audit), "none": why_none}

    def _passed(self) -> tuple[int, ...]:
        """A skipped row comes back once when it is needed, and not at once."""
        rows, counts = np.unique(np.array(self._skipped, int), return_counts=True)
        return tuple(row for row in [*rows[counts > 1].tolist(), *self._skipped[-1:]] if row >= 0)

    def _held_on_other_pages(self, record: Record) -> np.ndarray:
        others = team.held_by_others(record, self.session.name)
        return self.session.pool.present(asked.key for asked in others if asked.on_page)

    def _in_hand(self, history: History) -> Asked | None:
        """The row that this reviewer was last shown, unless it is decided or another has it."""
        session = self.session
        own = (e for e in history.record.out.values() if e.on_page and e.reviewer == session.name)
        own = (e for e in own if (e.how == "second") == self.second and e.how != "audit")
        last = max(own, key=lambda asked: asked.time, default=None)
        rows = session.pool.present([last.key] if last else [])
        return last if len(rows) and (self.second or history.known[rows[0]] == UNLABELED) else None

    def _ask(self, history: History, again: bool) -> Chosen:
        session = self.session
        if again and (asked := self._in_hand(history)):
            return session.pool.present([asked.key])[0], asked.how
        # The ranking may lack a row whose decision was just taken back.
        ranked = np.append(self._ranked, np.setdiff1d(history.undecided, self._ranked, True))
        one = session.choose(history, ranked, 1, self.second, on_page=True, passed=self._passed())
        session.store.save(one.record)
        return (one.rows[0], one.record.asked[-1].how) if len(one.rows) else None

    def _hold(self, row: int, how: How) -> None:
        """On record before it is seen, so that no other reviewer gets it."""
        session = self.session
        record = session.store.record()
        last = record.out.get(int(session.pool.keys[row]))
        is_own = last and last.on_page and last.reviewer == session.name
        if session.name and not (last and is_own and not team.is_older(last, team.PAGE_HOLDS / 2)):
            number = last.round if last else record.next_round
            asked = session.pool.asked(row, how, number, reviewer=session.name, on_page=True)
            session.store.save(record.with_events([asked]))

    def keep(self, name: str) -> bool:
        """Hold on to the row that the page shows. False if another has got or decided it since."""
        session, row = self.session, self._row_of(name)
        if not session.name or session.store.get("successor"):
            return True
        with session.changing():
            last = session.store.record().out.get(int(session.pool.keys[row]))
            if not last or last.reviewer != session.name:
                return False
            self._hold(row, last.how)
        return True

    def row(self, name: str) -> dict[str, Any]:
        """With its decisions. Whoever sees another's can give no blind opinion any more."""
        session, row = self.session, self._row_of(name)
        with session.changing():
            record, key = session.store.record(), int(session.pool.keys[row])
            others = {e.reviewer for e in self._visible(record.standing, key)} - {session.reviewer}
            if others and (key, session.reviewer) not in record.shown:
                session.save(record, [Shown(key=key, reviewer=session.reviewer)])
            return self._shown(row, None)

    def _row_of(self, name: str) -> int:
        pool = self.session.pool
        if name not in pool.ids or pool.labels[pool.ids.get_loc(name)] != UNLABELED:
            raise PUbNError(f"This run has no blank row {name[:60]!r}. Load the page again.")
        return pool.ids.get_loc(name)

    def _visible(self, standing: Standing, key: int) -> Live:
        live = standing.live.get(key, ())
        return tuple(e for e in live if e.reviewer == self.session.reviewer or not self.second)

    def _shown(self, row: int, how: How | None) -> dict[str, Any]:
        session, key, is_image = self.session, int(self.session.pool.keys[row]), self._is_image
        own = {} if is_image else session.store.cells(np.array([row])).iloc[0].drop(cells.OWN)
        record = session.store.record()
        # A row that was chosen as undecided is shown so, even if someone has just decided it.
        seen = () if how else self._visible(record.standing, key)
        written = notes.latest(record, key)
        # The ranking has learned from the first decision, and its marks would tell of that.
        marks, raised = ([], []) if self.second else self._ranker.reasons(row, own, session.legend)
        is_conflict = {"positive", "negative"} <= {event.decision for event in seen}
        return {
            "id": session.pool.ids[row],
            "how": how,
            "is_held": key in record.out and record.out[key].reviewer == session.name and not seen,
            "saw": [event.time for event in seen],
            "stands": sheets.who_said(seen) or ("skipped" if seen else ""),
            "note": written.get(session.reviewer, ""),
            "is_conflict": is_conflict,
            "notes": [
                f"{name}: {note}"
                for name, note in ({} if how or self.second else written).items()
                if name != session.reviewer or is_conflict
            ],
            "words": [word for word in marks if not _SAYS_LITTLE.fullmatch(word)],
            "columns": raised,
            "stake": self._stake(row, own),
            "missing": self._missing_image(row),
            "kind": self._about.kind,
            "cells": list(own.items()),
        }

    def _stake(self, row: int, own: Any) -> str:
        """In a run with --value."""
        pool, value = self.session.pool, name_key(self._about.value or "")
        parts = [f"{name} {cell}" for name, cell in own.items() if name_key(name) == value]
        if value and pool.places[row] >= 0 and not self.second:
            parts.insert(0, f"chance {pool.chances[row]:.0%} at training")
        return " · ".join(parts)

    @property
    def _is_image(self) -> bool:
        return self._about.kind == "images"

    def _image_file(self, row: int) -> Path | BytesIO:
        sheet = self.session.store.cells(np.array([row]))
        return BytesIO(sheet["png"][0]) if cells.has_pictures(sheet) else Path(sheet["file"][0])

    def image(self, name: str) -> tuple[Path | BytesIO, str]:
        """And its MIME type. A browser shows a JPEG as the model sees it, and not every other."""
        if not self._is_image:
            raise PUbNError("This run has no images.")
        with Image.open(file := self._image_file(self._row_of(name))) as image:
            if image.format == "JPEG":
                return file, "image/jpeg"
            cells.as_the_model_sees(image).save(png := BytesIO(), "PNG", compress_level=1)
        return BytesIO(png.getvalue()), "image/png"

    def _missing_image(self, row: int) -> str | None:
        found = self._image_file(row) if self._is_image else None
        if isinstance(found, Path) and not found.is_file():
            return f"{found} is gone, so it cannot be decided. Put it back, or skip it."
        return None

    def search(self, text: str) -> dict[str, Any]:
        rows = search.find(self.session.store, text, self.session.reviewer, _MOST_FOUND + 1)
        return {"rows": self._listed(rows[:_MOST_FOUND]), "more": len(rows) > _MOST_FOUND}

    def progress(self, only: str, count: int, found: Sequence[str] = ()) -> dict[str, Any]:
        """The state in words, and the latest `count` decisions, of one kind or all.

        `found` has the IDs that a search has listed, whose decisions may have changed.
        """
        session = self.session
        history = session.history()
        standing = history.record.standing
        keys = (key for key in reversed(standing.decisions) if self._is_listed(standing, key, only))
        rows = session.pool.present(itertools.islice(keys, max(count, 0) + 1)).tolist()
        own = {
            "run": session.run.folder.resolve().name,
            "reviewer": session.name,
            "decisions": self._listed(rows[:count]),
            "more": len(rows) > count,
            "found": self._listed(list(map(self._row_of, found))),
        }
        if self.second:
            return own | {"state": None}
        status = session.status().as_json()
        state = {
            "has_references": self._about.kind == "papers",
            **{key: status[key] for key in ("stop", "answered", "rows_to_stop")},
            "conflicts": session.pool.ids[history.conflicts].tolist(),
            "verdict": words.verdict(status),
            "next_step": words.next_step(status, str(session.run.folder), on_page=True),
            "progress": words.progress(status),
            "distances": words.distances(status),
            "figures": [*words.team(status), *words.figures(status)],
            "warnings": [warning["message"] for warning in status["warnings"]],
            "curve": _curve(history, session.pool.present(standing.live)),
            "audit_left": len(session.pool.once(history.open_in_audit)),
        }
        return own | {"state": state}

    def _is_listed(self, standing: Standing, key: int, only: str) -> bool:
        return (kind := self._kind(standing, key)) not in ("", "decided") and only in ("", kind)

    def _kind(self, standing: Standing, key: int) -> str:
        """One of a team is not told the others' decisions, and so can still give a second one."""
        seen, name = self._visible(standing, key), self.session.name
        if {"positive", "negative"} <= (said := {event.decision for event in seen}):
            return "conflict"
        if seen and name and all(event.reviewer != name for event in seen):
            return "decided" if said != {"skip"} else ""
        return min(said, default="")

    def _listed(self, rows: list[int]) -> list[dict[str, str]]:
        pool, standing = self.session.pool, self.session.store.record().standing
        return [
            {"id": pool.ids[r], "decision": self._kind(standing, pool.keys[r]), "caption": caption}
            for r, caption in zip(rows, self._captions_of(rows), strict=True)
        ]

    def _captions_of(self, rows: list[int]) -> list[str]:
        if self._is_image:
            return [""] * len(rows)
        if new := [row for row in rows if row not in self._captions]:
            sheet = self.session.store.cells(np.array(new)).drop(columns=cells.OWN)
            titles = sheet.filter(regex="(?i)^title$")
            sheet = titles if titles.size and self._about.kind == "papers" else sheet
            for row, own in zip(new, sheet.to_numpy(), strict=True):
                self._captions[row] = " · ".join(filter(None, own))[:_CAPTION_CHARACTERS]
        return [self._captions[row] for row in rows]


def _curve(history: History, rows: np.ndarray) -> list[list[int]]:
    """Positives found against `rows` decided. An audit's rows would flatten it too soon."""
    audited = [row for audit in history.audits for row in audit.drawn]
    known = history.known[rows[~np.isin(rows, audited)]]
    found = np.append(0, np.cumsum(known[known != UNLABELED] == POSITIVE))
    steps = np.unique(np.linspace(0, len(found) - 1, _CURVE_POINTS).round().astype(int))
    return np.column_stack([steps, found[steps]]).tolist()
