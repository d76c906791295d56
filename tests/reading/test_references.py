"""The exports of a literature search: each record is read, and each paper is there once."""

import random
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_pubn import PUbNError
from keras_pubn.config import make_config
from keras_pubn.data.readers.open import load_task, read_collection
from keras_pubn.data.references.matching import citation, same_papers
from keras_pubn.data.references.papers import write_ris
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

WORDS = "owl vole marsh nest reed tide heron dune moss fern lichen gull peat newt".split()  # noqa: SIM905
TAGS = {"title": "TI", "abstract": "AB", "keywords": "KW", "authors": "AU", "year": "PY"}
TAGS |= {"doi": "DO", "notes": "N1"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def paper(n, **changes):
    draw = random.Random(n)
    title, abstract, keyword = (" ".join(draw.choices(WORDS, k=k)) for k in (8, 30, 2))
    fields = {"title": title, "abstract": abstract, "keywords": keyword, "authors": "Roe, Ida"}
    return fields | {"year": "2019", "doi": f"10.1000/p{n}"} | changes


def papers(*span, **changes):
    return [paper(n, **changes) for n in range(*span)]


def lines_of(fields):
    return [f"{TAGS[name]}  - {value}" for name, value in fields.items() if value]


def as_medline(n, fields):
    tags = {"title": "TI  ", "abstract": "AB  ", "keywords": "OT  ", "authors": "FAU "}
    lines = [
        f"{tag}- {fields[name]}".replace(" reed ", "\n      reed ") for name, tag in tags.items()
    ]
    doi = [f"LID - {fields['doi']} [doi]"] * bool(fields["doi"])
    return "\n".join([f"PMID- {n + 1}", *lines, f"DP  - {fields['year']} Mar", *doi, "", ""])


def export(name, rows):
    if name.endswith(".csv"):
        pd.DataFrame(rows).to_csv(name, index=False)
    elif name.endswith(".nbib"):
        Path(name).write_text("".join(as_medline(*each) for each in enumerate(rows)), "utf-8")
    else:
        records = ("\n".join(["TY  - JOUR", *lines_of(row), "ER  - ", ""]) for row in rows)
        Path(name).write_text("\n".join(records), "utf-8")
    return name


def read(known=(), **settings):
    return read_collection(make_config(settings), known=known)


def load(**settings):
    return load_task(make_config(settings))


def rows_of(collection, names=("title", "abstract", "keywords", "authors", "year", "doi")):
    return [{name: each.row().get(name, "") for name in names} for each in collection.papers]


def inputs_of(task):
    return pd.concat(pd.DataFrame(batch.inputs) for batch in task.source(None))


@pytest.mark.parametrize("name", ["a.ris", "a.nbib", "a.csv"])
def test_every_format_gives_the_same_fields(name):
    assert rows_of(read(input=export(name, papers(12)))) == papers(12)


@pytest.mark.parametrize("place", [None, 0, 2, 6])
def test_a_records_type_may_stand_anywhere_or_be_lacking(place):
    records = []
    for n in range(6):
        lines, at = lines_of(paper(n)), place if n % 2 == 0 else 0
        typed = lines if at is None else [*lines[:at], "TY  - JOUR", *lines[at:]]
        records += [*typed, "ER  -", ""]
    Path("a.ris").write_text("\n".join(records))
    found = read(input="a.ris")
    assert rows_of(found) == papers(6) and len({each.id for each in found.papers}) == 6


@pytest.mark.parametrize("name", ["a.ris", "a.nbib"])
@pytest.mark.parametrize("tag", ["AB\xa0\xa0-\xa0", "AB  – "])
def test_a_tag_survives_a_word_processor(name, tag):
    path = Path(export(name, papers(3)))
    path.write_text(path.read_text("utf-8").replace("AB  - ", tag), "utf-8")
    assert rows_of(read(input=name)) == papers(3)


@pytest.mark.parametrize("name", ["a.nbib", "a.txt"])
@pytest.mark.parametrize("start", ["OWN - ERIC", "PMID- 7{}\nOWN - NLM"])
def test_medlines_tags_need_no_pubmed_id_and_may_stand_under_a_line(name, start):
    records = (re.sub("PMID.*", start.format(n), as_medline(n, paper(n))) for n in range(4))
    Path(name).write_text("Search of 3 May\n\n" + "".join(records), "utf-8")
    assert rows_of(read(input=name)) == papers(4)


def test_a_bare_er_is_a_keyword_unless_the_file_ends_its_records_so():
    rows = [paper(n, keywords="owl\nER\nvole") for n in range(2)]
    assert rows_of(read(input=export("a.ris", rows))) == papers(2, keywords="owl; ER; vole")
    path = Path(export("a.ris", papers(2)))
    path.write_text(path.read_text().replace("ER  - ", "ER"))
    assert rows_of(read(input="a.ris")) == papers(2)


def test_a_file_that_was_cut_off_is_refused():
    path = Path(export("a.ris", papers(5)))
    path.write_text(path.read_text()[:-90])
    with pytest.raises(PUbNError, match="may be cut off"):
        read(input="a.ris")


@pytest.mark.parametrize(
    "headings",
    ["TI,AB,DE,AU,PY,DI", "Item Title,Abstract,Keywords,Authors,Publication Year,Item DOI"],
)
def test_a_databases_own_headings_are_known(headings):
    pd.DataFrame(papers(6)).to_csv("a.csv", index=False, header=headings.split(","))
    assert rows_of(read(input="a.csv")) == papers(6)


def test_a_books_title_and_a_value_without_its_space_are_read():
    Path("a.ris").write_text("TY  - BOOK\nBT  - Owls\nER  -\nTY  - JOUR\nTI  -Voles\nER  -\n")
    assert rows_of(read(input="a.ris"), ["title"]) == [{"title": "Owls"}, {"title": "Voles"}]


def test_every_file_of_a_repeated_flag_is_read_and_the_merges_are_listed(pubn):
    files = export("a.ris", papers(20, 50)), export("b.nbib", papers(45, 60))
    flags = [word for name in files for word in ("--unlabeled-data", name)]
    known = export("known.ris", papers(12))
    out = pubn("inspect", "--positives", known, *flags, "--duplicates", "merged.csv").out
    assert "12 positive, 0 negative, 40 unlabeled" in out and "30 in a.ris, 15 in b.nbib" in out
    merged = pd.read_csv("merged.csv")
    assert merged.id.tolist() == [f"a.ris:{n}" for n in range(26, 31)]
    assert merged.title.tolist() == [row["title"] for row in papers(45, 50)]


def test_a_search_without_labels_can_be_inspected(pubn):
    done = pubn("inspect", export("a.ris", papers(9)), export("b.ris", papers(5, 14)))
    assert "0 positive, 0 negative, 14 unlabeled" in done.out and "Merged: 4" in done.out
    assert "Not enough to train on" in done.out + done.err


@pytest.mark.parametrize("sampling", [None, "separate"])
@pytest.mark.parametrize("kept", [["doi"], ["title"], ["title", "authors", "year", "abstract"]])
@pytest.mark.parametrize("search", ["search.ris", "search.csv"])
def test_known_papers_are_found_in_the_search(search, kept, sampling):
    known = export("known.csv", [{name: p[name].upper() for name in kept} for p in papers(12)])
    task = load(positives=known, unlabeled_data=export(search, papers(40)), sampling=sampling)
    assert task.pooled and task.labels.tolist() == [POSITIVE] * 12 + [UNLABELED] * 28
    assert inputs_of(task).title.tolist() == [row["title"] for row in papers(40)]


def test_an_abstract_that_the_positives_lack_is_not_learned_from():
    known = export("known.ris", papers(12, abstract=""))
    task = load(positives=known, unlabeled_data=export("search.ris", papers(20, 60)))
    assert list(inputs_of(task)) == task.schema.headings == ["title", "keywords"]


@pytest.mark.parametrize("outside", [0, 2])
@pytest.mark.parametrize("ending", [".ris", ".csv"])
def test_a_field_that_only_the_positives_have_is_not_learned_from(ending, outside):
    search = export("search" + ending, papers(outside, 60, keywords=""))
    task = load(positives=export("known" + ending, papers(12)), unlabeled_data=search)
    assert task.counts["positive"] == 12
    assert "abstract" in task.schema.headings and "keywords" not in task.schema.headings


def test_a_file_of_known_papers_still_says_which_were_asked():
    known = [paper(n, asked="yes" * (n >= 12)) for n in range(15)]
    search = export("search.csv", papers(40, asked=""))
    task = load(positives=export("known.csv", known), unlabeled_data=search, asked="asked")
    assert task.answered_positive.tolist() == [12, 13, 14]


RAYYAN = 'RAYYAN-INCLUSION: {{"Ida"=>"{}", "Bo"=>"{}"}} | RAYYAN-LABELS: birds'.format
DECISIONS = {
    "words": ("notes", "notes", ["Include", "exclude", "read it again"]),
    "keywords": ("keywords", "keywords", ["Included", "excluded", "NO"]),
    "ASReview": ("notes", None, ["ASReview_relevant", "ASReview_irrelevant", "ASReview_not_seen"]),
    "Zotero": ("keywords", None, ["ASReview_relevant", "ASReview_irrelevant", "owl"]),
    "Rayyan": (
        "notes",
        None,
        [RAYYAN(*["Included"] * 2), RAYYAN(*["Excluded"] * 2), RAYYAN("Included", "Maybe")],
    ),
}


@pytest.mark.parametrize("ending", [".ris", ".csv"])
@pytest.mark.parametrize("tool", DECISIONS)
def test_decisions_in_notes_and_keywords_are_labels_and_no_features(tool, ending):
    place, label, written = DECISIONS[tool]
    rows = [paper(n, **{place: written[n % 3]}) for n in range(36)]
    task = load(
        input=[export("a" + ending, rows[:18]), export("b" + ending, rows[18:])], label=label
    )
    assert task.labels.tolist() == [POSITIVE, NEGATIVE, UNLABELED] * 12
    assert not inputs_of(task).astype(str).stack().str.contains("(?i)clude|relevant").any()


def test_a_lone_table_from_rayyan_needs_no_flag():
    rows = [paper(n, notes=DECISIONS["Rayyan"][2][n % 3]) for n in range(36)]
    task = load(input=export("a.csv", rows))
    assert task.labels.tolist() == [POSITIVE, NEGATIVE, UNLABELED] * 12
    assert "notes" not in task.schema.headings


def test_a_paper_that_is_included_and_excluded_is_named_and_left_open():
    files = {"positives": papers(3), "negatives": papers(2, 5), "unlabeled_data": papers(6)}
    found = read(**{key: export(f"{key}.ris", rows) for key, rows in files.items()})
    assert found.labels.tolist() == [POSITIVE] * 2 + [UNLABELED, NEGATIVE, NEGATIVE, UNLABELED]
    assert any(f.code == "conflicting_labels" and "'3'" in f.message for f in found.findings)


def test_a_newer_search_adds_only_its_new_papers():
    bare = {"title": "Editorial"}
    first = read(input=export("a.ris", [*papers(8), bare]))
    for name in ("a.ris", "b.ris"):
        both = read(first.papers, input=export(name, [*papers(20, 23), bare, *papers(8)]))
        assert [each.id for each in both.papers[:9]] == [each.id for each in first.papers]
        assert rows_of(both)[9:] == papers(20, 23)


def test_an_uncomputed_title_is_not_taken_for_a_gap():
    pd.DataFrame(papers(12, title="=C2")).to_excel("known.xlsx", index=False)
    with pytest.raises(PUbNError, match="row 2, column 'title' .* never computed"):
        read(positives="known.xlsx", unlabeled_data=export("search.ris", papers(30)))


TITLE = "Anaemia in β-thalassaemia: a randomised, controlled trial of iron"
CITED = {"title": TITLE, "authors": "Müller, Jan; Roe, Ida", "year": "2019", "volume": "7"}
CITED |= {"issue": "3"}
CITED |= {"journal": "British Medical Journal", "start_page": "101-9", "doi": "10.1000/ab.1"}
SAME = {
    "spelling": {"title": "ANEMIA IN BETA THALASSEMIA - RANDOMIZED CONTROLLED TRIAL OF IRON."},
    "additions": {"title": f"[{TITLE}]. [Review] [12 refs]"},
    "markup": {"title": TITLE.replace("β", "<i>&beta;</i>")},
    "typo": {"title": TITLE.replace("randomised", "randmised"), "start_page": ""},
    "no subtitle": {"title": TITLE.partition(":")[0]},
    "names": {"authors": "Mueller J.", "journal": "BMJ"},
    "online first": {"year": "2018", "volume": "", "start_page": ""},
    "pages as a date": {"start_page": "Jan-09"},
    "double issue": {"issue": "03-04"},
    "link": {"title": "", "doi": "https://doi.org/10.1000/AB.1"},
}
OTHER = {
    "erratum": {"title": f"Erratum: {TITLE}", "start_page": ""},
    "erratum with the paper's DOI": {"title": f"{TITLE} [Erratum]", "doi": CITED["doi"]},
    "second part": {"title": f"{TITLE}. Part II", "start_page": ""},
    "letter": {"authors": "Okafor, Ada", "start_page": ""},
    "update": {"year": "2023", "volume": "", "start_page": ""},
    "conference": {"journal": "Blood Abstracts", "volume": "", "start_page": ""},
    "opposite word": {"title": TITLE.replace("iron", "icon"), "start_page": ""},
    "another issue": {"issue": "4", "start_page": ""},
    "another DOI": {"doi": "10.1000/ab.2"},
    "one DOI for a meeting": {"title": "Owls", "start_page": "230", "doi": CITED["doi"]},
}


@pytest.mark.parametrize("kind", SAME | OTHER)
def test_what_is_the_same_paper(kind):
    changed = CITED | {"doi": ""} | (SAME | OTHER)[kind]
    assert same_papers([citation(CITED), citation(changed)]) == [0, int(kind in OTHER)]


@pytest.mark.parametrize("words", [("hypertension", "hypotension"), ("abduction", "adduction")])
@pytest.mark.parametrize("abstract", ["", " ".join(WORDS) + " in {}"])
def test_titles_with_opposite_words_are_two_papers(words, abstract):
    rows = [paper(0, title=f"Falls and {w} at home", abstract=abstract.format(w)) for w in words]
    assert same_papers([citation(row | {"doi": ""}) for row in rows]) == [0, 1]


def test_records_that_say_nothing_stay_apart():
    assert same_papers([citation({"year": "2019"})] * 2) == [0, 1]


def test_a_bare_record_does_not_join_two_papers():
    rows = [CITED, {"title": TITLE}, CITED | {"doi": "10.1000/ab.2"}]
    firsts = same_papers(list(map(citation, rows)))
    assert firsts[0] != firsts[2]


TRICKY = ["é", "漢", ";", '"', "ER  - ", "TY  - JOUR", "include", "ASReview_relevant", " "]
NOTES = st.lists(st.sampled_from([*TRICKY, "\n", "\r", "\u2028"]), max_size=4).map("".join)
ENDS = st.lists(st.sampled_from(TRICKY), max_size=3).map("".join)
EARLIER = ["", "exclude", "ASReview_irrelevant", RAYYAN("Included", "Included")]
LABELS = st.sampled_from([POSITIVE, NEGATIVE, UNLABELED])


@given(
    drawn=st.lists(
        st.tuples(ENDS, st.sampled_from(EARLIER), LABELS, st.lists(NOTES, max_size=2)),
        min_size=2,
        max_size=4,
    ),
    names=st.sets(st.sampled_from(["a.ris", "b.nbib", "c.csv"]), min_size=1),
    label=st.sampled_from([None, "notes"]),
)
def test_ris_that_is_read_again_gives_the_same_papers_and_decisions(drawn, names, label):
    rows = [paper(n, notes=earlier) for n, (_, earlier, _, _) in enumerate(drawn)]
    for row, (end, *_) in zip(rows, drawn, strict=True):
        row["abstract"] += f" {end}."
    found = read(input=[export(name, rows) for name in names])
    _, _, labels, notes = zip(*drawn, strict=True)
    write_ris(Path("out.ris"), zip(found.papers, labels, notes, strict=True))
    again = read(input="out.ris", label=label)
    assert rows_of(again) == rows_of(found) and again.labels.tolist() == list(labels)
    for each, said in zip(again.papers, notes, strict=True):
        assert all(" ".join(note.split()) in each.row()["notes"] for note in said)
    write_ris(Path("twice.ris"), zip(again.papers, labels, notes, strict=True))
    twice, once = (sorted(Path(n).read_bytes().split(b"\r\n")) for n in ("twice.ris", "out.ris"))
    assert twice == once


def test_ris_keeps_every_field_of_a_record():
    lines = ["TY  - CHAP", "T1  - Owls", "C7  - e12", "ZZ  - ours", "KW  - a", "KW  - b"]
    Path("a.ris").write_text("\n".join([*lines, "ER  - ", *lines_of(paper(0)), "ER  - "]))
    write_ris(Path("out.ris"), [(read(input="a.ris").papers[0], NEGATIVE, ["no\nbirds"])])
    decided = ["N1  - ASReview_irrelevant", "N1  - Note: no birds", "ER  - ", ""]
    assert Path("out.ris").read_text().splitlines() == lines + decided


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("BTI - Birds\nTI  - Owls\nPT  - Review", ["TY  - CHAP", "T2  - Birds", "TI  - Owls"]),
        ("BTI - Birds", ["TY  - BOOK", "TI  - Birds"]),
        ("TI  - Owls\nJT  - Ibis\nPT  - Case Reports", ["TY  - JOUR", "T2  - Ibis"]),
        ("TI  - Owls\nPT  - Dissertations/Theses - Doctoral", ["TY  - THES"]),
    ],
)
def test_ris_says_what_kind_of_work_it_is_and_gives_zotero_the_pubmed_id(given, written):
    Path("a.nbib").write_text(f"PMID- 12\n{given}\n\n{as_medline(0, paper(0))}")
    write_ris(Path("out.ris"), [(read(input="a.nbib").papers[0], POSITIVE, [])])
    assert {*written, "M2  - PMID: 12"} <= set(Path("out.ris").read_text().splitlines())
