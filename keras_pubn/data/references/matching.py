"""Deciding which references are the same paper.

This is record linkage by rules. Each record is normalised to a `Citation`. Citations that share a
blocking key, such as a DOI or the start of a title, are compared in pairs, and `_same` decides.

A wrong merge hides a paper from its reviewers, and a missed one costs a second reading. So two
records stay apart on any sign that they differ. `benchmarks/duplicates.py` counts both errors.
"""

import bisect
import functools
import html
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

_NEIGHBOURS = 12  # of records that share a key, so that a common key costs no more than this
_ABSTRACT_CHARACTERS = 400

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho"
_LETTERS = dict(zip(range(ord("α"), ord("ς")), _GREEK.split(), strict=True))
_LETTERS |= str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "e", "œ": "e", "ω": "omega"}
)
_LETTERS |= dict.fromkeys(range(0x300, 0x370), "")
# anaemia, oesophagus, tumour, controlled, randomized
_SPELLINGS = (("ae", "e"), ("oe", "e"), ("our", "or"), ("ll", "l"), ("z", "s"))
_ASCII_GAPS = bytes(code if chr(code).isalnum() else 32 for code in range(256))
_SYNONYMS = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "one": "1", "two": "2", "three": "3"}
_SYNONYMS |= {"four": "4", "five": "5", "six": "6", "versus": "vs"}
_FILLERS = {"a", "an", "the", "and"}
# What databases add to a title: [Review] [45 refs], [Article in German], (Provisional abstract).
_ADDED = re.compile(
    r"(?i)(?<=\S)[\s.]*(?:\[(?!(?:erratum|correction|corrigendum|reply|letter)\]|part\b)[^\[\]]*\]"
    r"|\((?:review|(?:structured|provisional) abstract|(?:retracted article|reprinted)[^()]*)\))"
    r"[\s.]*$"
)
_NOTICE = re.compile(
    r"\b(?:errat(?:um|a)|corrigend(?:um|a)|correction|retraction|addendum|reply|comment"
    r"|commentary|letter|response to|protocol)\b|^re:|\(vol \d+, pg"
)
_NOTICE_OF_ANOTHER = re.compile("errat|corrigend|correction|retraction|reply|comment|vol ")
_YEAR, _NUMBER = re.compile(r"\b(1[5-9]|20)\d\d"), re.compile(r"\d+")
_PAGES_AS_DATE = re.compile(r"[A-Z][a-z]{2}-\d|\d-[A-Z][a-z]{2}|\d+[-/]\d+[-/]\d")  # by Excel
_PUBMED_LINK = re.compile(r"(?:pubmed\.ncbi\.nlm\.nih\.gov|nih\.gov/pubmed)/(\d+)")
_GROUP = re.compile(r"(?i)group|investigator|consortium|collaborat|committee|network|team|study")
_PARTICLES = {"van", "von", "der", "den", "de", "del", "da", "di", "la", "le", "al", "el", "et"}
_PARTICLES |= {"anonymous", "anon", "no", "author", "authors", "name", "available", "listed"}


class Citation(NamedTuple):
    """The normalised fields that tell one paper from another. An unknown one is empty or 0."""

    doi: str
    pmid: str
    title: str  # its words
    letters: str  # and those without spaces
    notice: bool  # an erratum, a reply or the like
    translated: bool
    first_author: tuple[str, ...]  # the parts of the surname
    authors: str
    year: int
    journal: str
    volume: str
    issues: set[str]  # two for a double issue
    page: str
    abstract: str
    digest: int  # of all its fields as they are written


def citation(row: Mapping[str, str]) -> Citation:
    """Normalise a record, given as `Record.row` returns it."""

    def field(*names: str) -> str:
        return next(filter(None, map(row.get, names)), "")

    title = row.get("title", "").strip()[:1000]
    if title.rstrip(" .").endswith((")", "]")):
        for _ in range(3):
            title = _ADDED.sub("", title)
    words = " ".join([_SYNONYMS.get(w, w) for w in _words(title) if w not in _FILLERS])
    year = _YEAR.search(field("year", "date"))
    pages = field("start_page", "beginning_page")
    page = None if _PAGES_AS_DATE.search(pages) else _NUMBER.search(pages)
    volume = _NUMBER.search(field("volume"))
    authors = field("authors")[:300]
    return Citation(
        doi=_doi(field("doi")) or _doi(field("urls").partition("doi.org/")[2]),
        pmid=_pmid(row),
        title=words,
        letters=words.replace(" ", ""),
        notice=bool(_NOTICE.search(title.lower())),
        translated=title.startswith("["),
        first_author=_surname(re.split(r"[;,]| and ", authors, maxsplit=1)[0]),
        authors=authors,
        year=int(year[0]) if year else 0,
        journal=field("journal", "alternate_title1", "alternate_title2")[:200],
        volume=volume[0] if volume else "",
        issues={n.lstrip("0") for n in _NUMBER.findall(field("number", "issue"))},
        # Articles that have a number for a page are often given as pages 1 to n.
        page=page[0].lstrip("0") if page and page[0] != "1" else "",
        abstract=field("abstract")[:_ABSTRACT_CHARACTERS],
        digest=hash(frozenset(row.items())),
    )


def _words(text: str) -> list[str]:
    """Return a text's words without markup, case, accents or British and American spelling."""
    if "&" in text or "<" in text:
        text = re.sub(r"</?[a-zA-Z][^<>]{0,40}>", "", html.unescape(text))
    if not text.isascii():
        text = unicodedata.normalize("NFKD", re.sub("[®™]", "", text).casefold())
        text = text.translate(_LETTERS)
    text = text.lower()
    for one, other in _SPELLINGS:
        text = text.replace(one, other)
    if text.isascii():  # several times as fast as the pattern
        return text.encode().translate(_ASCII_GAPS).decode().split()
    return re.findall(r"[^\W_]+", text)


@functools.lru_cache(1 << 14)
def _surname(name: str) -> tuple[str, ...]:
    """Return the parts of an author's name without the initials."""
    parts = name.split()
    parts = [p for p in parts if not (p.isupper() and len(p) <= 3)] or parts[:1]
    return _names_in(" ".join(parts))[:3]


def _names_in(text: str) -> tuple[str, ...]:
    """Return the names in a text. Long ones lose their vowels: Müller is also Mueller and Mller."""
    words = (word for word in _words(text) if len(word) > 1 and word not in _PARTICLES)
    return tuple(w if len(w) < 5 else w[0] + re.sub("[aeiou]", "", w[1:]) for w in words)


def _doi(text: str) -> str:
    found = text and re.search(r"10\.\d{4,9}/\S+", unquote(text[:300]).lower())
    return found[0].rstrip(".,;") if found else ""


def _pmid(row: Mapping[str, str]) -> str:
    """Find the PubMed ID. Scopus has it in C2, Embase in C5, and MEDLINE's hosts in AN."""
    database = f"{row.get('name_of_database')} {row.get('database_provider')}".lower()
    places = ["pubmed_id"]
    if "scopus" in database:
        places.append("custom2")
    if "embase" in database:
        places.append("custom5")
    elif re.search("pubmed|medline|nlm", database):
        places.append("accession_number")
    for place in places:
        if place in row and re.fullmatch(r"[1-9]\d{0,8}", number := row[place].strip()):
            return number
    found = _PUBMED_LINK.search(row.get("urls", ""))
    return found[1] if found else ""


def same_papers(citations: Sequence[Citation], known: Sequence[int] = ()) -> list[int]:
    """Return for each citation the number of the first that is the same paper.

    Args:
        citations: All citations, starting with those of the papers that were merged before.
        known: How many citations each of those papers has. Two of them never become one.
    """
    bounds = [0, *itertools.accumulate(known)]
    first = [start for start, stop in itertools.pairwise(bounds) for _ in range(start, stop)]
    first += range(len(first), len(citations))
    members: dict[int, list[int]] = {}
    for at, own in enumerate(first):
        members.setdefault(own, []).append(at)
    for a, b in _candidates(citations):
        keep, drop = sorted((first[a], first[b]))
        if keep == drop or drop < bounds[-1] or not _same(citations[a], citations[b]):
            continue
        # A bare record may fit two papers, and must not join them.
        pairs = itertools.product(members[keep][:_NEIGHBOURS], members[drop][:_NEIGHBOURS])
        if not _share_an_id(citations[a], citations[b]) and any(
            _differ(citations[x], citations[y]) for x, y in pairs if {x, y} != {a, b}
        ):
            continue
        for at in members[drop]:
            first[at] = keep
        members[keep] += members.pop(drop)
    return first


def _candidates(citations: Sequence[Citation]) -> Iterator[tuple[int, int]]:
    """Yield the pairs that share a key, the surest keys first. A typo spares one end of a title."""
    for keys_of in (
        lambda c: [str(c.digest)],
        lambda c: [c.pmid],
        lambda c: [c.doi],
        lambda c: [c.letters and f"{c.letters} {c.year} {c.page} {c.first_author}"],
        lambda c: [c.letters],
        lambda c: [f"{name} {c.letters[:12]}" for name in c.first_author],
        lambda c: [f"{name} {c.letters[-12:]}" for name in c.first_author],
        lambda c: [c.letters[:30]],
        lambda c: [c.letters[-40:]],
    ):
        blocks: dict[str, list[int]] = {}
        for at, each in enumerate(citations):
            for key in filter(None, keys_of(each)):
                blocks.setdefault(key, []).append(at)
        for block in blocks.values():
            if len(block) > _NEIGHBOURS:
                block.sort(key=lambda at: (citations[at].letters, citations[at].first_author))
            for place in range(1, len(block)):
                for other in block[max(0, place - _NEIGHBOURS) : place]:
                    yield other, block[place]


def _share_an_id(a: Citation, b: Citation) -> bool:
    return bool((a.doi and a.doi == b.doi) or (a.pmid and a.pmid == b.pmid))


def _unequal(a: str, b: str) -> bool:
    return bool(a and b and a != b)


def _same(a: Citation, b: Citation) -> bool:
    """Return whether two citations are one paper. The less the titles say, the more must agree."""
    if a.digest == b.digest and (a.title or a.abstract):
        return True
    if _share_an_id(a, b):
        return _same_under_one_id(a, b)
    if _other_issue(a, b) or not (titles := _compare_titles(a, b)) or _differ(a, b):
        return False
    place = bool(a.page and a.page == b.page)
    authors = _same_authors(a, b)
    words = min(a.title.count(" "), b.title.count(" ")) + 1
    if titles in ("shortened", "near") or words < 4:  # such as "Editorial"
        return bool((place and authors) or _same_abstract(a, b))
    return bool(authors or place or (titles == "equal" and words >= 6) or _same_abstract(a, b))


def _same_under_one_id(a: Citation, b: Citation) -> bool:
    """As `_same`, for citations with one DOI or PubMed ID.

    That is no proof: an erratum may carry its paper's DOI, and a meeting's abstracts may share one.
    """
    if not a.title or not b.title:
        return True
    titles, authors = _compare_titles(a, b), _same_authors(a, b)
    if titles == "equal":
        return a.notice == b.notice
    if titles == "shortened":
        return a.notice == b.notice or not _NOTICE_OF_ANOTHER.search(max(a.title, b.title))
    if a.notice != b.notice or _unequal(a.pmid, b.pmid) or authors is False:
        return False
    if titles == "typo" or (a.pmid and b.pmid):
        return True
    if not authors or _unequal(a.page, b.page) or _unequal(_digits(a), _digits(b)):
        return False
    if a.translated != b.translated and _overlap(a.title.split(), b.title.split()) < 0.2:
        return True
    abstracts = _same_abstract(a, b)
    return bool((a.page and b.page) or titles) if abstracts is None else abstracts


def _other_issue(a: Citation, b: Citation) -> bool:
    """Return whether the two were published in different places or years."""
    # A paper may come out online in one year and in print in the next.
    if a.year and b.year and abs(a.year - b.year) > 1:
        return True
    if a.issues and b.issues and not a.issues & b.issues:
        return True
    return any(map(_unequal, (a.doi, a.pmid, a.volume, a.page), (b.doi, b.pmid, b.volume, b.page)))


def _differ(a: Citation, b: Citation) -> bool:
    """Return whether anything but the titles shows that these are two papers."""
    if _share_an_id(a, b):
        return False
    if _other_issue(a, b) or a.notice != b.notice or _same_authors(a, b) is False:
        return True
    if a.page and a.page == b.page and a.volume == b.volume:
        return False
    return _same_journal(a, b) is False or _same_abstract(a, b) is False


def _digits(citation: Citation) -> str:
    return re.sub(r"\D", "", citation.letters)


def _compare_titles(a: Citation, b: Citation) -> str:
    """Return "equal", "shortened", "typo", "near" (a letter or two apart), or "" for unlike."""
    short, long = sorted((a.letters, b.letters), key=len)
    if not short:
        return ""
    if short == long:
        return "equal"
    if long.startswith(short):
        is_part = re.search(r"\bpart \w\b", max(a.title, b.title, key=len)) and "part" not in short
        return "" if is_part else "shortened"
    start = len(os.path.commonprefix([short, long]))
    end = len(os.path.commonprefix([short[start:][::-1], long[start:][::-1]]))
    if len(long) - start - end > 2 or len(long) - len(short) > 1 or _digits(a) != _digits(b):
        return ""
    ours, theirs = (_word_at(each.title, start) for each in (a, b))
    if ours != theirs and ours in _words(a.abstract) and theirs in _words(b.abstract):
        return ""  # Each paper means its word.
    # Only a letter lost inside a word is surely a typo: see hypertension and hypotension,
    # abduction and adduction, typical and atypical.
    lost_one = start + end == len(short) and ours[0] == theirs[0] and len(ours + theirs) > 8
    return "typo" if lost_one else "near"


def _word_at(title: str, letter: int) -> str:
    words = title.split()
    return words[bisect.bisect(list(itertools.accumulate(map(len, words))), letter)]


def _overlap(ours: Sequence[str], theirs: Sequence[str]) -> float:
    return len(set(ours) & set(theirs)) / min(len(set(ours)), len(set(theirs)))


# Each of these returns None where one of the two citations does not say.


def _same_authors(a: Citation, b: Citation) -> bool | None:
    if not a.first_author or not b.first_author:
        return None
    if set(a.first_author) & set(b.first_author):
        return True
    if "".join(a.first_author) == "".join(b.first_author):
        return True
    # One database puts a study group first, and another its members.
    return any(
        _GROUP.search(one.authors.partition(";")[0])
        and set(other.first_author) <= set(_names_in(one.authors))
        for one, other in ((a, b), (b, a))
    )


def _same_abstract(a: Citation, b: Citation) -> bool | None:
    ours, theirs = ([word for word in _words(c.abstract) if len(word) > 3] for c in (a, b))
    return _overlap(ours, theirs) >= 0.7 if min(len(ours), len(theirs)) >= 10 else None


def _same_journal(a: Citation, b: Citation) -> bool | None:
    """Compare journals' names. An abbreviation's letters stand in the full name, in their order."""
    names = (_words(re.split(r"[(:=]", c.journal)[0]) for c in (a, b))
    short, long = sorted(("".join(w for w in n if w not in _FILLERS) for n in names), key=len)
    letters = iter(long)
    return short[0] == long[0] and all(letter in letters for letter in short) if short else None
