"""How many duplicates are merged, and how many merges are wrong, in three made-up exports.

Titles and abstracts are real. Authors, journals and IDs are invented, and each database alters a
paper in its own way. A third of the records are poor, as many in real searches are: they have no
IDs or abstract, and often garbled pages. One paper in six has a near-miss: another paper that looks
much like it.
"""

import gc
import html
import random
import re
import resource
import time
import unicodedata
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from common import arguments, markdown

from keras_pubn.config import DataConfig
from keras_pubn.data.readers.open import read_collection

SURNAMES = """Smith Wang Li Zhang Kim Müller García Nguyen Johnson Brown Lee Chen Kowalski Rossi
Sørensen O'Brien van_der_Berg Martínez-López Åström Dubois Yılmaz Novák Silva Patel Cohen Tanaka
McDonald de_la_Cruz Schäfer Ivanov Jones Wilson Andersson Singh Ng
Papadopoulos Öztürk""".split()  # noqa: SIM905
JOURNALS = {
    "Journal of Clinical Psychiatry": "J Clin Psychiatry",
    "The Lancet": "Lancet",
    "British Medical Journal": "BMJ",
    "The New England Journal of Medicine": "N Engl J Med",
    "Alimentary Pharmacology & Therapeutics": "Aliment Pharmacol Ther",
    "Information and Software Technology": "Inf. Softw. Technol.",
    "PLoS ONE": "PLoS One",
    "Cephalalgia : an international journal of headache": "Cephalalgia",
    "Deutsches Ärzteblatt International": "Dtsch Arztebl Int",
}
SPELLINGS = {"ized": "ised", "pediatr": "paediatr", "esoph": "oesoph", "behavior": "behaviour"}
SPELLINGS |= {" and ": " & ", " versus ": " vs. ", "alpha": "α", "beta": "β", "center": "centre"}


@dataclass(frozen=True)
class Paper:
    title: str
    abstract: str
    authors: tuple[tuple[str, str], ...]  # surnames and initials
    journal: str
    year: int
    volume: int
    page: int
    doi: str
    pmid: str
    issue: int = 1
    kind: str = "ordinary"


def invented(title, abstract, draw):
    year, number = draw.randint(1985, 2024), draw.randrange(10**7, 10**8)
    names = draw.choices(SURNAMES, k=draw.randint(1, 6))
    authors = tuple((n.replace("_", " "), "".join(draw.sample("ABCDEJKMRS", 2))) for n in names)
    doi = f"10.{draw.randint(1000, 9999)}/J.{number}" if year > 1998 else ""
    place = draw.choice(list(JOURNALS)), year, year - 1970, draw.randint(2, 2000)
    return Paper(
        title.rstrip("."), abstract, authors, *place, doi, str(number), draw.randint(1, 12)
    )


def with_near_miss(paper, draw):
    """The paper, perhaps retitled, and another that must stay apart from it."""
    other, title = invented(paper.title, "", draw), paper.title
    later = replace(paper, page=paper.page + 9, doi=paper.doi and other.doi, pmid=other.pmid)
    notice = replace(later, abstract="", page=other.page)
    pairs = {
        "erratum": replace(
            notice, title=draw.choice(["Erratum: {}", "{} [Erratum]"]).format(title)
        ),
        "reply": replace(notice, title=f"{title}: authors' reply"),
        "letter": replace(notice, authors=other.authors),
        "second part": replace(later, title=f"{title}. Part II"),
        "follow-up": replace(later, title=f"{title}: 5-year results", year=paper.year + 1),
        "one word": replace(later, title=f"{title} in women"),
        "update": replace(later, year=paper.year + 4, volume=paper.volume + 4),
        "conference": replace(
            other, authors=paper.authors, abstract=paper.abstract, year=paper.year - 1, pmid=""
        ),
        "same supplement": replace(
            notice,
            title=" ".join(title.split()[::-2]),
            authors=draw.choice([paper.authors, other.authors]),
            doi=paper.doi,
            pmid="",
        ),
        "editorial": replace(notice, title="Editorial"),
        "opposite word": replace(later, title=f"{title} in hypotension"),
        "another issue": replace(notice, issue=paper.issue + 1),
    }
    kind = draw.choice(list(pairs))
    own = {"second part": f"{title}. Part I", "one word": f"{title} in men"}
    own |= {"follow-up": f"{title}: 2-year results", "editorial": "Editorial"}
    own |= {"opposite word": f"{title} in hypertension"}
    first = replace(paper, title=own.get(kind, title), kind=kind)
    return [first, replace(pairs[kind], kind=kind)]


def plain(text):
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def altered(paper, draw):
    def sometimes(chance, change, value):
        return change(value) if draw.random() < chance else value

    def typo(text):
        at = draw.randrange(len(text))
        return text[:at] + text[at + 1 :] if text[at].isalpha() else text

    def respelled(text):
        return re.sub(f"(?<!o)({'|'.join(SPELLINGS)})", lambda found: SPELLINGS[found[0]], text)

    title = paper.title
    for chance, change in [
        (0.3, respelled),
        (0.03, typo),
        (0.03, lambda t: t.partition(": ")[0] if paper.kind == "ordinary" else t),
        (0.02, lambda t: t[:120] if paper.kind == "ordinary" else t),
        (0.3, str.title),
        (0.1, str.upper),
        (0.2, lambda t: t.replace("-", draw.choice([" ", "–", ""])).replace(": ", " - ")),
        (0.05, lambda t: re.sub(r"(\w+)$", r"<i>\1</i>", html.escape(t))),
        (0.03, lambda t: f"[{t}]"),
        (0.05, lambda t: t + draw.choice([". [Review] [52 refs]", " [Article in German]"])),
    ]:
        title = sometimes(chance, change, title)
    spell = draw.choice([str, str, plain, str.upper, lambda n: n.replace("ü", "ue")])
    form = draw.choice(["{0}, {1}", "{0} {1}", "{0}, {1[0]}.{1[1]}.", "{1[0]}. {0}"])
    authors = [form.format(spell(name), initials) for name, initials in paper.authors]
    abstract = sometimes(0.2, "BACKGROUND: {}".format, paper.abstract)
    fields = {
        "title": title,
        "abstract": sometimes(0.2, lambda _: "", abstract),
        "authors": sometimes(0.03, lambda _: [], sometimes(0.1, lambda a: a[:1], authors)),
        "journal": draw.choice([paper.journal, paper.journal.upper(), JOURNALS[paper.journal]]),
        "year": sometimes(0.02, lambda _: "", sometimes(0.07, lambda y: y - 1, paper.year)),
        "volume": sometimes(0.1, lambda _: "", paper.volume),
        "issue": sometimes(0.3, lambda _: "", paper.issue),
        "page": sometimes(0.15, lambda _: "", f"{paper.page}-{paper.page + 8}"),
        "doi": sometimes(0.35, lambda _: "", draw.choice([str, str.lower])(paper.doi)),
        "pmid": paper.pmid,
    }  # fmt: skip
    if draw.random() < 1 / 3:
        # Lost, made a date by a spreadsheet, an article's number, or counted from the first page.
        garbled = draw.choice(["", "Mar-09", f"e{draw.randrange(10**5)}", "1-9", "no pagination"])
        fields["page"] = sometimes(0.5, lambda _: garbled, fields["page"])
        fields |= {"doi": "", "pmid": "", "abstract": ""}
    return fields


def as_lines(database, paper, number, draw):
    """A record, with the paper's number in a note that the matching does not read."""
    fields = altered(paper, draw)
    if database == "pubmed.nbib":
        tags = "TI AB FAU JT DP VI IP PG LID PMID GN"
        fields["doi"] = fields["doi"] and f"{fields['doi']} [doi]"
        lines, form = [f"PMID- {paper.pmid}"], "{:<4}- {}"
    else:
        tags = "TI AB AU T2 PY VL IS SP DO C2 N1" if database == "scopus.ris" else None
        lines, form = ["TY  - JOUR", f"DB  - {database[:-4]}"], "{}  - {}"
        tags = tags or "T1 N2 A1 JF Y1 VL IS SP DO C5 N1"
        fields["doi"] = fields["doi"] and draw.choice(["", "https://doi.org/"]) + fields["doi"]
    if database == "pubmed.nbib" or draw.random() < 0.7:
        fields["pmid"] = ""
    for tag, values in zip(tags.split(), [*fields.values(), f"paper#{number}"], strict=True):
        values = values if isinstance(values, list) else [values]
        lines += [form.format(tag, " ".join(str(value).split())) for value in values if value]
    return "\n".join(lines + ["ER  - "] * database.endswith(".ris")) + "\n\n"


def real_texts(folder, draw):
    """Each title once. Past the real ones, halves of two are put together."""
    table = pd.concat(pd.read_csv(p, keep_default_na=False) for p in folder.glob("review_*.gz"))
    keys = table.title.str.lower().str.replace(r"\W", "", regex=True)
    table = table[~keys.str[:40].duplicated() & (keys != "")].sort_values("title")
    yield from (texts := draw.sample(list(zip(table.title, table.abstract)), len(table)))  # noqa: B905
    while True:
        pairs = zip(*draw.sample(texts, 2), strict=True)
        yield [a[: len(a) // 2] + b[len(b) // 2 :] for a, b in pairs]


def write_exports(tables, folder, size, seed):
    """Returns each paper's kind."""
    draw, kinds = random.Random(seed), []
    exports = {"pubmed.nbib": [], "embase.ris": [], "scopus.ris": []}
    for title, abstract in real_texts(tables, draw):
        first = invented(title, abstract, draw)
        for paper in with_near_miss(first, draw) if draw.random() < 1 / 6 else [first]:
            hosts = list(exports)[not paper.pmid :]
            for database in draw.sample(hosts, draw.randint(1, len(hosts))):
                exports[database].append(as_lines(database, paper, len(kinds), draw))
            kinds.append(paper.kind)
        if sum(map(len, exports.values())) >= size:
            break
    folder.mkdir(parents=True, exist_ok=True)
    for name, records in exports.items():
        (folder / name).write_text("".join(draw.sample(records, len(records))), "utf-8")
    return kinds


def measure(folder, kinds, seed):
    gc.set_threshold(20_000)  # as the command does
    started = time.process_time()
    papers = read_collection(DataConfig(input=list(folder.iterdir()))).papers
    seconds = time.process_time() - started
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    groups = [Counter(int(re.search(r"paper#(\d+)", r.text)[1]) for r in p.records) for p in papers]
    records = sum(group.total() for group in groups)
    wrong = Counter(kinds[number] for group in groups for number in list(group)[1:])
    right = records - len(papers) - wrong.total()
    return {
        "seed": seed,
        "records": records,
        "duplicates": records - len(kinds),
        "found": f"{right / (records - len(kinds)):.2%}",
        "wrong in 1,000 merges": f"{1000 * wrong.total() / (records - len(papers)):.2f}",
        "wrong, by kind": dict(wrong),
        "CPU seconds": round(seconds, 1),
        "peak MB": megabytes,
    }


def main():
    parser = arguments(__doc__)
    parser.add_argument("--tables-dir", type=Path, required=True, help="holds review_*.csv.gz")
    parser.add_argument("--records", type=int, default=15_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    options = parser.parse_args()
    folder, rows = options.out / "duplicates", []
    # A process for each step, so that the peak memory is that of reading alone.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for seed in options.seeds:
            kinds = pool.submit(write_exports, options.tables_dir, folder, options.records, seed)
            rows.append(pool.submit(measure, folder, kinds.result(), seed).result())
    print(markdown(rows))


if __name__ == "__main__":
    main()
