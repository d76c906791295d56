"""Pages, sheets, undo, audits, copies, added rows and handovers in any order, against a model.

The model has a list of statements for each row. A statement goes only when someone who saw it
says otherwise, or takes it back. A row's pair for kappa is its first two blind statements.
"""

import itertools
import re
import shutil
import tempfile
from contextlib import chdir
from dataclasses import dataclass, field

import pandas as pd
import pytest
from collections_to_review import retrain, table
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from sklearn.metrics import cohen_kappa_score

from keras_pubn import PUbNError, Review
from keras_pubn.review.session import Session
from keras_pubn.review.web.screening import Screening
from keras_pubn.runs.folder import Run

WORDS = st.sampled_from(["positive", "negative"])
PEOPLE = ("Ann", "Bob")
SOME = st.integers(0, 99)


@dataclass(eq=False)
class Statement:
    who: str
    word: str
    is_blind: bool
    replaced: list = field(default_factory=list)


@dataclass
class Page:
    who: str
    screening: Screening
    row: dict | None = None
    saw: list = field(default_factory=list)
    done: list = field(default_factory=list)


@dataclass
class Sheet:
    who: str
    path: str
    cells: pd.DataFrame
    handed_in: dict = field(default_factory=dict)


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.place = chdir(self.folder.name)
        self.place.__enter__()
        self.size, self.numbers, self.run = 80, itertools.count(1), "run0"
        self.write_source()
        Review.start("rows.csv", self.run, label="status", id="id", ignore=["name"])
        self.said, self.pairs, self.shown = {}, {}, set()
        self.sheets, self.copies, self.pages, self.monthly = [], [], [], 0
        self.open_pages()

    def teardown(self):
        for page in self.pages:
            page.screening.close()
        self.place.__exit__()
        self.folder.cleanup()

    def write_source(self, shift=0):
        rows = table(range(self.size), labeled=10)
        rows.assign(id=[f"{(n + shift) % self.size:04d}" for n in range(self.size)]).to_csv(
            "rows.csv", index=False
        )

    def open_pages(self):
        for page in self.pages:
            page.screening.close()
        self.pages = [
            Page(who, Screening(Session(Run.finished(self.run), reviewer=who), second))
            for who, second in (("Ann", False), ("Bob", True), ("Bob", False), ("Ann", True))
        ]

    def page(self, at):
        page = self.pages[at % len(self.pages)]
        page.screening = page.screening.current()
        return page

    def say(self, name, who, word, saw):
        live = self.said.setdefault(name, [])
        gone = [s for s in live if s in saw and (s.word != word or s.who == who)]
        kept = [s for s in live if s not in gone]
        new = (
            []
            if any((s.who, s.word) == (who, word) for s in kept)
            else [Statement(who, word, (name, who) not in self.shown, gone)]
        )
        if {(s.who, s.word) for s in kept + new} == {(s.who, s.word) for s in live}:
            return None
        self.said[name] = kept + new
        blind = {s.who: s.word for s in kept + new if s.is_blind}
        if len(blind) == 2:
            self.pairs.setdefault(name, [blind[who] for who in PEOPLE])
        return new[0] if new else None

    @rule(at=SOME, word=WORDS, auditing=st.booleans())
    def decide_on_a_page(self, at, word, auditing):
        page = self.page(at)
        page.row = page.row or page.screening.next_row(auditing)["row"]
        if not page.row:
            return
        name = dict(page.row["cells"])["name"]
        time = page.screening.decide(page.row["id"], word, page.row["saw"])["time"]
        if statement := self.say(name, page.who, word, page.saw):
            page.done.append((page.row["id"], name, time, statement))
        page.row, page.saw = page.screening.next_row(auditing)["row"], []

    @precondition(lambda self: self.said)
    @rule(at=SOME, which=SOME)
    def open_a_decided_row(self, at, which):
        page, name = self.page(at), list(self.said)[which % len(self.said)]
        found = page.screening.search(name)["rows"]
        self.open(page, next(r["id"] for r in found if r["caption"].endswith(f" {name}")), name)

    def open(self, page, row_id, name):
        page.row = page.screening.row(row_id)
        page.saw = [s for s in self.said[name] if s.who == page.who or not page.screening.second]
        if any(s.who != page.who for s in page.saw):
            self.shown.add((name, page.who))

    @precondition(lambda self: any(page.done for page in self.pages))
    @rule(at=SOME)
    def undo(self, at):
        busy = [at for at, page in enumerate(self.pages) if page.done]
        page = self.page(busy[at % len(busy)])
        row_id, name, time, statement = page.done.pop()
        page.screening.undo(row_id, time)
        if statement in self.said[name]:
            self.said[name] = statement.replaced + [
                s for s in self.said[name] if s is not statement
            ]
        self.open(page, row_id, name)

    @rule(who=st.sampled_from(PEOPLE), kind=st.sampled_from(["top", "second", "audit"]))
    def take_a_sheet(self, who, kind):
        review = Review(self.run, reviewer=who)
        cells = review.next(4, audit=kind == "audit", second=kind == "second")
        if len(cells):
            self.sheets.append(Sheet(who, f"sheet{next(self.numbers)}.csv", cells))

    @precondition(lambda self: self.sheets)
    @rule(at=SOME, edits=st.dictionaries(st.integers(0, 3), WORDS, max_size=3))
    def hand_a_sheet_in(self, at, edits):
        """To the live run, which may not be the one that wrote it."""
        sheet = self.sheets[at % len(self.sheets)]
        for line, word in edits.items():
            sheet.cells.loc[line % len(sheet.cells), "decision"] = word
        sheet.cells[::-1].to_csv(sheet.path, index=False)
        Review(self.run, reviewer=sheet.who).answer(sheet.path)
        for name, word in sheet.cells[["name", "decision"]].to_numpy():
            if word != (last := sheet.handed_in.get(name, "")):
                own = [s for s in self.said.get(name, []) if (s.who, s.word) == (sheet.who, last)]
                self.say(name, sheet.who, word, own)
            sheet.handed_in[name] = word

    @rule()
    def add_rows(self):
        self.size += 5
        self.write_source()
        assert not Review(self.run).add("rows.csv")["stop"]

    @rule()
    def add_rows_under_a_name_that_was_used(self):
        self.monthly += 3
        table(range(1000 + self.monthly, 1003 + self.monthly)).to_csv("new.csv", index=False)
        Review(self.run).add("new.csv")

    @rule(who=st.sampled_from(PEOPLE), words=st.lists(WORDS, min_size=2, max_size=2))
    def decide_in_a_copy(self, who, words):
        shutil.copytree(self.run, copy := f"copy{next(self.numbers)}")
        review = Review(copy, reviewer=who)
        review.answer(batch := review.next(2).assign(decision=words))
        self.copies.append((copy, who, batch))

    @precondition(lambda self: self.copies)
    @rule()
    def take_a_copy_in(self):
        copy, who, batch = self.copies.pop(0)
        for _ in range(2):
            Review(self.run).answer(copy)
        for name, word in batch[["name", "decision"]].to_numpy():
            self.say(name, who, word, [])

    @rule(shift=st.integers(0, 2))
    def train_again_on_renumbered_rows(self, shift):
        self.write_source(shift)
        retrain(self.run, later := f"run{next(self.numbers)}")
        self.go_on_in(later)

    @rule(is_finished=st.booleans(), word=WORDS)
    def kill_a_training_and_decide_once_more(self, is_finished, word):
        retrain(self.run, later := f"run{next(self.numbers)}", opens=False)
        self.decide_on_a_page(0, word, False)
        if is_finished:
            self.go_on_in(later)
        else:
            Run.finished(later).result.unlink()

    def go_on_in(self, later):
        earlier, self.run = self.run, later
        self.open_pages()
        with pytest.raises(PUbNError, match=f"goes on in .*{later}"):
            Review(earlier).next(1)

    @invariant()
    def the_flow_and_kappa_are_the_models(self):
        review = Review(self.run)
        flow, status = review.methods()["flow"], review.status()
        words = [{s.word for s in live} for live in self.said.values() if live]
        counts = [words.count(w) for w in ({"positive"}, {"negative"}, {"positive", "negative"})]
        assert [flow[key] for key in ("included", "excluded", "conflicts")] == counts
        rows = self.size + self.monthly
        assert (flow["records"], sum(flow["found"].values())) == (rows, rows)
        assert (flow["screened"], flow["never_read"]) == (len(words), rows - 10 - len(words))
        pairs = [pair for name, pair in self.pairs.items() if self.said[name]]
        assert status["decided_twice"] == len(pairs)
        if len({word for pair in pairs for word in pair}) > 1:
            assert status["agreement"] == pytest.approx(
                cohen_kappa_score(*zip(*pairs, strict=True))
            )

    @invariant()
    def every_statement_is_on_its_own_row(self):
        found = {}
        for row in Review(self.run).decisions().to_dict("records"):
            others = re.findall(r"(\w+) \((\w+)\)", row.get("also_decided", ""))
            found[row["name"]] = {(who, row["decision"]) for who in row["decided_by"].split(", ")}
            found[row["name"]] |= {(who, word) for word, who in others}
        assert found == {
            n: {(s.who, s.word) for s in live} for n, live in self.said.items() if live
        }


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=4, stateful_step_count=25, phases=[Phase.generate])
