"""Pages, sheets, undo, audits, added rows and retraining in any order, against a plain model.

The model has a list of statements for each row. A statement goes only when someone who saw it
says otherwise, or takes it back.
"""

import itertools
import re
import tempfile
from contextlib import chdir
from dataclasses import dataclass, field

import pandas as pd
from collections_to_review import retrain, table
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from keras_pubn import Review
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
    run: str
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
        self.said, self.sheets = {}, []
        self.pages = [self.open_page(who) for who in (*PEOPLE, "Ann")]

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

    def open_page(self, who):
        page = Page(who, Screening(Session(Run.finished(self.run), reviewer=who)))
        page.row = page.screening.next_row(auditing=False)["row"]
        return page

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
            else [Statement(who, word, gone)]
        )
        if {(s.who, s.word) for s in kept + new} == {(s.who, s.word) for s in live}:
            return None
        self.said[name] = kept + new
        return new[0] if new else None

    @precondition(lambda self: any(page.row for page in self.pages))
    @rule(at=SOME, word=WORDS, auditing=st.booleans())
    def decide_on_a_page(self, at, word, auditing):
        if not (page := self.page(at)).row:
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
        ids = page.screening.session.folder.search([name], 99)
        cells = page.screening.session.folder.cells(ids).set_index("name")
        page.row, page.saw = page.screening.row(cells["id"][name]), list(self.said[name])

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

    @rule(who=st.sampled_from(PEOPLE), kind=st.sampled_from(["top", "second", "audit"]))
    def take_a_sheet(self, who, kind):
        review = Review(self.run, reviewer=who)
        cells = review.next(4, audit=kind == "audit", second=kind == "second")
        if len(cells):
            self.sheets.append(Sheet(who, self.run, f"sheet{next(self.numbers)}.csv", cells))

    @precondition(lambda self: self.sheets)
    @rule(at=SOME, edits=st.dictionaries(st.integers(0, 3), WORDS, max_size=3))
    def hand_a_sheet_in(self, at, edits):
        """To the run that wrote it, which may have been trained from since."""
        sheet = self.sheets[at % len(self.sheets)]
        for line, word in edits.items():
            sheet.cells.loc[line % len(sheet.cells), "decision"] = word
        sheet.cells[::-1].to_csv(sheet.path, index=False)
        Review(sheet.run, reviewer=sheet.who).answer(sheet.path)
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

    @rule(shift=st.integers(0, 2))
    def train_again_on_renumbered_rows(self, shift):
        self.write_source(shift)
        retrain(self.run, later := f"run{next(self.numbers)}")
        self.run = later
        for page in self.pages:
            page.screening.close()
        self.pages = [self.open_page(page.who) for page in self.pages]
        # A sheet that is still blank goes back to the earlier run.
        self.sheets = [sheet for sheet in self.sheets if not sheet.handed_in]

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
