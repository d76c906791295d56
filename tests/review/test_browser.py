"""The review page: its guards through Flask's test client, and its use in a real Chromium."""

import io
import itertools
import os
import re
import secrets
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from collections_to_review import TOPIC, decided, events, table, truth_of_papers, write_ris
from PIL import Image
from samples import write_photos
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait
from werkzeug.serving import make_server
from werkzeug.test import Client

from keras_pubn import Review
from keras_pubn.review import messages
from keras_pubn.review.session import Session
from keras_pubn.review.web.screening import Screening
from keras_pubn.review.web.server import make_app
from keras_pubn.runs.folder import Run

MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>bold</b>"


@pytest.fixture
def client(record):
    with closing(Screening(Session(Run.finished("run")))) as screening:
        app = make_app(screening, "secret")
        yield Client(
            lambda env, start: app(env | {"PATH_INFO": "/secret" + env["PATH_INFO"]}, start)
        )


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://localhost:9"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.invalid"},
    ],
)
def test_another_site_can_neither_read_nor_answer(client, headers):
    said = {"id": client.get("/next").json["row"]["id"], "decision": "positive"}
    for path in ("/next", "/progress", "/decisions.csv"):
        assert client.get(path, headers=headers).status_code in (400, 403)
    assert client.post("/decisions", json=said, headers=headers).status_code in (400, 403)
    assert client.post("/decisions", data=said).status_code == 415
    assert Review("run").status()["answered"] == 0
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]
    assert client.post("/decisions", json=said, headers={"Origin": "http://localhost"}).json["row"]


def test_a_bad_decision_is_refused(client):
    known = client.get("/next").json["row"]["id"]
    for said in ({"id": "nobody", "decision": "positive"}, {"id": known, "decision": "maybe"}):
        assert client.post("/decisions", json=said).json["error"]
    assert Review("run").decisions().empty


def test_an_audit_can_be_done_on_the_page(client):
    ids = Review("run").next(12, audit=True)["id"].tolist()
    for name in ids:
        row = client.get("/next?audit").json["row"]
        assert (row["id"], row["how"]) == (name, "audit")
        client.post("/decisions", json={**row, "decision": "negative"})
    assert "Verified by an audit" in client.get("/progress").json["state"]["figures"][0]
    assert (
        pd.read_csv(io.BytesIO(client.get("/decisions.csv").data), dtype=str)["id"].tolist() == ids
    )
    assert "random sample" in client.post("/audits", json={}).json["note"]
    assert client.get("/next").json["audit_left"] == 200


def test_the_page_ends_when_only_skipped_rows_are_left(client):
    *decided, last = Review("run").next(1000)["id"]
    Review("run").answer(dict.fromkeys(decided, "negative"))
    assert client.get("/next").json["row"]["id"] == last
    after = client.post("/decisions", json={"id": last, "decision": "skip"}).json
    assert after["row"] is None and "Only skipped rows" in after["none"]


def test_a_page_for_second_opinions_gives_nothing_away(rows):
    ann = Review("run", reviewer="Ann")
    batch, seen = ann.next(3), []
    for word in ("positive", "negative"):
        shutil.copytree("run", f"{word}/run")
        Review(f"{word}/run", reviewer="Ann").answer(batch.assign(decision=word, note=word))
        session = Session(Run.finished(f"{word}/run"), reviewer="Bob")
        with closing(Screening(session, second=True)) as screening:
            client = make_app(screening, "s").test_client()
            said = {"id": client.get("/s/next").json["row"]["id"], "decision": "negative"}
            seen.append([client.post("/s/decisions", json=said).json | {"time": ""}])
            for path in ("progress", "progress?only=conflict", "search?words=row", "decisions.csv"):
                seen[-1].append(client.get(f"/s/{path}").json)
    assert seen[0] == seen[1] and "error" in seen[0][-1]


def test_an_image_is_shown_as_the_model_sees_it(pubn):
    write_photos(Path("photos"), 40)
    Image.fromarray(np.tile(np.uint16([0, 4095]), (8, 4))).save("photos/unlabeled/deep.png")
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save("photos/unlabeled/clear.png")
    Review.start("photos", "run")
    with closing(Screening(Session(Run.finished("run")))) as screening:
        for name, ends in (("deep", (0, 255)), ("clear", (255, 255))):
            image = Image.open(screening.image(f"unlabeled/{name}.png")[0])
            assert image.mode == "RGB" and image.getextrema()[0] == ends


def test_every_route_needs_the_secret(record):
    with closing(Screening(Session(Run.finished("run")))) as screening:
        app = make_app(screening, "secret")
        paths = [re.sub("<.*>", "csv", rule.rule) for rule in app.url_map.iter_rules()]
        assert len(paths) > 10 and all(path.startswith("/secret/") for path in paths)
        for path, wrong in itertools.product(paths, ("", "/other")):
            for method in ("GET", "POST"):
                refused = app.test_client().open(path.replace("/secret", wrong), method=method)
                assert refused.status_code == 403


class Tab:
    """One tab of the browser, which each call brings to the front."""

    def __init__(self, chrome, address):
        chrome.switch_to.new_window("tab")
        self.chrome, self.handle = chrome, chrome.current_window_handle
        self.resize(360, 700)
        chrome.get(address)
        self.until(self.shown)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.chrome.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def script(self, code):
        self.all("#row")
        return self.chrome.execute_script(code)

    def refresh(self):
        """As it does by itself every few seconds."""
        self.script("dispatchEvent(new Event('focus'))")

    def search(self, text):
        self.all("#words")[0].clear()
        self.all("#words")[0].send_keys(text + Keys.ENTER)

    def all(self, selector):
        self.chrome.switch_to.window(self.handle)
        return self.chrome.find_elements("css selector", selector)

    def until(self, condition):
        stale = [StaleElementReferenceException]
        return WebDriverWait(self.chrome, 60, 0.05, stale).until(lambda _: condition())

    def text(self, selector):
        return self.all(selector)[0].text

    def says(self, selector, words):
        self.until(lambda: words in self.text(selector))

    def shown(self):
        return self.all("#row")[0].get_attribute("data-id")

    def type(self, keys):
        self.all("#row")
        time.sleep(0.3)  # A quicker key counts as a double tap.
        self.chrome.switch_to.active_element.send_keys(keys)

    def press(self, keys):
        """Returns the row that comes next."""
        before = self.shown()
        self.type(keys)
        return self.until(lambda: self.shown() != before and self.shown())

    def decide(self):
        """The paper that is shown, rightly."""
        doi = pd.DataFrame({"doi": [self.text(".citation a")]})
        return self.press(truth_of_papers(doi)[0][0])


@pytest.fixture(scope="module")
def chrome():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "disable-background-networking",
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def tab(chrome):
    """Opens an address in a new tab."""
    first = chrome.current_window_handle
    yield lambda address: Tab(chrome, address)
    for handle in set(chrome.window_handles) - {first}:
        chrome.switch_to.window(handle)
        chrome.close()
    chrome.switch_to.window(first)
    chrome.get_log("browser")


@contextmanager
def page_of(run="run", reviewer=None, second=False, port=0):
    """The address of a page that this process serves."""
    secret = secrets.token_hex(8)
    with closing(Screening(Session(Run.finished(run), reviewer=reviewer), second)) as screening:
        server = make_server("127.0.0.1", port, make_app(screening, secret), threaded=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.port}/{secret}/"
        finally:
            server.shutdown()
            server.server_close()


@contextmanager
def served():
    command = [sys.executable, "-m", "keras_pubn", "review", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/\w+/", server.stdout.readline())[0]
        finally:
            server.kill()


def current_decisions(run="run"):
    return dict(Review(run).decisions()[["id", "decision"]].to_numpy())


def test_a_review_by_keyboard_in_a_narrow_window_survives_a_kill(record, tab):
    cells = pd.read_parquet("run/review/cells.parquet")
    cells.assign(title=MARKUP, note="w" * 300).to_parquet("run/review/cells.parquet")
    with served() as address:
        first = (page := tab(address)).shown()
        assert MARKUP in page.text("#row")
        second, third, _ = page.press("p"), page.press("n"), page.press("s")
        assert page.press("u") == third
        page.says("#progress", "Answered 2 rows, of which 1 are positive.")
        assert page.all("img") == []
        assert page.chrome.execute_script("return document.documentElement.scrollWidth") <= 360
        assert page.chrome.get_log("browser") == []
    page.type("p")
    page.says("#error", "does not answer")

    with page_of() as address:
        page = tab(address)
        page.until(lambda: page.all("#decisions button"))[-1].send_keys(Keys.ENTER)
        page.until(lambda: page.shown() == first)
        page.press("n")
    assert current_decisions() == {first: "negative", second: "negative"}


def test_a_second_tab_overwrites_nothing_and_undo_takes_back_only_its_own(search, tab):
    with page_of() as address:
        one, other = tab(address), tab(address)
        assert (first := one.shown()) == other.shown()
        second = one.press("p")
        other.type("n")
        other.says("#said", "Both decisions are kept")
        other.type("n")
        assert current_decisions() == {first: "positive"} and search.status()["conflicts"] == 1

        one.press("n")
        fresh = tab(address)
        fresh.type("u")
        assert not fresh.all("#undo")[0].is_enabled()
        other.type("u")
        other.says("#said", "Took back")
    assert current_decisions() == {first: "positive", second: "negative"}
    assert search.status()["conflicts"] == 0


def test_a_double_tap_decides_one_row(search, tab):
    """The second key comes as soon as the next row is there, when the page is no longer busy."""
    script = """
        const key = () => new KeyboardEvent("keydown", { key: "n", bubbles: true });
        const press = () => document.activeElement.dispatchEvent(key());
        const now = performance.now();
        performance.now = () => now; // however slow this machine is
        const again = () => setTimeout(press);
        new MutationObserver(again).observe(document.getElementById("row"), { childList: true });
        press();
    """
    with page_of() as address:
        first = (page := tab(address)).shown()
        time.sleep(0.3)
        page.chrome.execute_script(script)
        page.says("#progress", "Answered 1 rows")
        time.sleep(0.5)
    assert current_decisions() == {first: "negative"}


def test_typed_text_stays_a_note_and_can_be_found(search, tab):
    with page_of() as address:
        first = (page := tab(address)).shown()
        page.script("""const quick = fetch, wait = () => new Promise((go) => setTimeout(go, 400));
            window.fetch = (...request) => wait().then(() => quick(...request));""")
        page.type("nrno ")
        page.until(current_decisions)
        page.type("nurses, spun" + Keys.ENTER)
        second = page.until(lambda: page.shown() != first and page.shown())
        page.type("rhalf a tho")
        page.chrome.refresh()
        page.until(lambda: page.all("#note")[0].get_property("value") == "half a tho")
        page.type("an spun")
        page.says("#said", "looks like typing")
        notes = search.decisions().set_index("id")[["decision", "note"]].T.to_dict("list")
        assert notes == {first: ["negative", "no nurses, spun"], second: ["", "half a tho"]}

        page.search("SPUN")
        page.says("#matches", f"negative\n{first}")
        search.answer({first: "positive"})
        page.refresh()
        page.says("#matches", f"positive\n{first}")
        for text in ("https://doi.org/10.1000/p131", "ecrivain trial77", "scopus.ris:6"):
            page.search(text)
            wanted = {"h": "trial131", "e": "trial77", "s": "scopus.ris:6 "}[text[0]]
            page.says("#matches li", wanted)

        page.resize(683, 325)
        page.script("document.getElementById('row').style.minHeight = '2000px'; scrollTo(0, 280)")
        assert page.script("return bar.getBoundingClientRect().bottom") <= 0
        page.resize(195, 400)
        assert page.script("return document.documentElement.scrollWidth") <= 195
        assert page.script("return undo.getBoundingClientRect().right") <= 195


def test_the_page_follows_the_review_to_its_end_and_beyond(search, tab):
    *rest, skipped, last = search.next(300)["id"][::-1]
    search.answer(dict.fromkeys(rest, "negative"))
    with page_of() as address:
        first = (page := tab(address)).shown()
        assert {first, page.press("s")} == {skipped, last}
        assert page.press("n") == first and "passed over before" in page.text("#why")
        page.type("n")
        page.says("#row", "Every row has a decision")

        page.script("window.working = fetch; window.fetch = () => Promise.reject();")
        page.refresh()
        page.says("#error", "does not answer")
        write_ris("scopus.ris", [*range(160), 300])
        page.script("window.fetch = working")
        page.refresh()
        page.says("#warnings", "has changed since")
        assert not page.all("#error")[0].is_displayed()
        assert "has changed since" in Path("run/report.html").read_text("utf-8")

        search.add("scopus.ris")
        page.refresh()
        page.says("#row", "trial300")
        assert page.all("#positive")[0].is_enabled() and not page.text("#warnings").count("changed")


@pytest.mark.slow
def test_a_team_keeps_its_rows_apart_and_finishes_an_audit(rows, tab, monkeypatch):
    with page_of(reviewer="Ann") as hers, page_of(reviewer="Bob") as his:
        ann, bob = tab(hers), tab(his)
        first = ann.shown()
        ann.press("n")
        assert ann.press("u") == first != bob.press("n")
        with monkeypatch.context() as after_a_break:
            after_a_break.setattr("keras_pubn.review.events.PAGE_HOLD", timedelta(0))
            assert first in Review("run", reviewer="Cy").next(40)["id"].tolist()
        ann.refresh()
        ann.says("#said", "taken or decided elsewhere")
        bob.chrome.refresh()
        assert len({first, ann.shown(), bob.until(bob.shown)}) == 3

        bob.chrome.get("about:blank")  # Left open, his page could take a row of the audit.
        audit = decided(rows.next(audit=True))
        rows.answer(audit.assign(decision=["skip"] * 2 + audit["decision"][2:].tolist()))
        ann.refresh()
        ann.says("#audit", "2 to go")
        ann.all("#audit")[0].click()
        ann.until(lambda: ann.shown() == audit["id"][0])
        assert ann.press("n") == audit["id"][1]
        ann.press("n")
        ann.says("#audit", "Count what is left")
    assert sum(event.event == "drawn" for event in events()) == 1


def test_a_tab_of_another_run_on_the_same_port_records_nothing(search, tab):
    shutil.copytree("run", "other")
    with page_of() as address:
        page = tab(address)
    with page_of("other", port=urlsplit(address).port):
        page.type("p")
        page.says("#error", "Nothing was recorded")
    assert current_decisions() == current_decisions("other") == {}


def test_a_small_image_is_enlarged_and_a_moved_one_cannot_be_decided(pubn, tab):
    write_photos(Path("photos"), 40)
    Review.start("photos", "run")
    with page_of() as address:
        page = tab(address)
        assert page.until(lambda: page.all("a[target] > img.small"))[0].size["width"] > 300
        Path("photos").rename("moved")
        page.type("p")
        page.says("#error", "is gone")
        page.press("s")
        page.says("#row", "is gone")
        assert not page.all("#positive")[0].is_enabled()
    assert set(current_decisions().values()) == {"skip"}


def test_the_cells_that_raised_a_row_come_first_in_a_wide_table(pubn, tab):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 20)).round(2)).add_prefix("n")
    noise.join(table(range(300), 30)).assign(Title=["Mr", "Ms"] * 150).to_csv(
        "wide.csv", index=False
    )
    Review.start("wide.csv", "run", label="status", id="id", ignore=["name"])
    with page_of() as address:
        page = tab(address)
        assert page.text("#row dt") in ("x0", "x1", "x2")
        assert page.text("#row dd") == page.text("#row mark")
        assert "raised this row" in page.text("#legend") and not page.all("#row h1")


def test_two_reviewers_from_two_exports_to_ris_and_the_methods(pubn, search, tab):
    def sheet(name, *flags):
        pubn("next", "run", "--reviewer", name, "--out", f"{name}.csv", *flags)
        decided(pd.read_csv(f"{name}.csv", dtype=str)).to_csv(f"{name}.csv", index=False)
        return pubn("answer", "run", f"{name}.csv", "--reviewer", name).out

    def tells_what_status_does(page):
        status = search.status()
        page.refresh()
        for line in (
            messages.verdict(status),
            messages.next_step(status, "", True),
            messages.progress(status),
        ):
            page.says("aside", line)
        assert page.all("#reached")[0].is_displayed() == status["stop"]
        assert (page.all("#distance")[0].get_property("value") == 1) == status["stop"]

    sheet("Ann", "--count", 20)
    with page_of(reviewer="Ann") as hers, page_of(reviewer="Bob") as his:
        ann, bob = tab(hers), tab(his)
        assert ann.shown() != bob.shown()
        assert {mark.text.lower() for mark in ann.all("mark")} & set(TOPIC)
        assert re.fullmatch(r"Écrivain\w+, A. · 20\d\d · 10.1000/p\d+", ann.text(".citation"))
        ann.decide(), bob.decide()

        # Ann finds a paper by its words and wrongly includes it. Bob's second opinion differs.
        ann.type("/")
        ann.type("TRIAL239" + Keys.ENTER)
        ann.until(lambda: ann.all("#matches button"))[0].click()
        ann.says("#row h1", "trial239")
        ann.type("r")
        ann.type("nurses, not physicians?" + Keys.ENTER)
        ann.press("p")
        with page_of(reviewer="Bob", second=True) as blind:
            second = tab(blind)
            assert "second opinion" in second.text("#why") and "Ann" not in second.text("main")
            second.decide()
            second.until(lambda: len(second.all("#decisions button")) == 2)
            assert not re.search("Ann|conflict|kappa|Export|Answered", second.text("body"))
            assert not second.all("#row mark")
        sheet("Bob", "--second")
        status = search.status()
        assert (status["conflicts"], status["decided_twice"], status["agreed"]) == (1, 22, 21)

        bob.says("#settle", "Settle 1 conflict")
        bob.all("#settle")[0].click()
        bob.says("#why", "positive (Ann), negative (Bob)")
        assert "Ann: nurses, not physicians?" in bob.text("#row")
        bob.type("rfirst thought" + Keys.ENTER)
        bob.says("#said", "Saved your note")
        bob.all("#settle")[0].click()
        bob.says("#row", "Bob: first thought")
        bob.type("rthey are nurses" + Keys.ENTER)
        bob.decide()

        write_ris("newer.ris", range(230, 270))
        assert "30 new rows" in pubn("add", "run", "newer.ris").out
        ann.decide()
        tells_what_status_does(ann)
        while search.status()["rows_to_stop"] > 1:
            sheet("Bob", "--count", min(search.status()["rows_to_stop"] - 1, 60))
        ann.decide()
        while not search.status()["stop"]:
            ann.decide()
        tells_what_status_does(ann)
        ann.press("u")
        assert not search.status()["stop"]
        tells_what_status_does(ann)
        ann.decide()

    said = pubn("status", "run", "--methods", "--out", "all.ris").out
    for part in (
        "320 records",
        "50 duplicates",
        "2 reviewers",
        "kappa",
        "were settled",
        "95% conf",
    ):
        assert part in said
    ris = Path("all.ris").read_text("utf-8")
    assert (ris.count("ER  - "), ris.count("ASReview_relevant")) == (270, 45)
    assert "nurses, not physicians?" in ris and "first thought they are nurses" in ris
