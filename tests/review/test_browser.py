"""The review page: its guards through Flask's test client, and its use in a real Chromium."""

import io
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait
from werkzeug.test import Client

from keras_pubn import Review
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
    assert "Verified by an audit" in client.get("/progress").json["figures"][0]
    assert (
        pd.read_csv(io.BytesIO(client.get("/decisions.csv").data), dtype=str)["id"].tolist() == ids
    )
    assert "±" in client.post("/audits", json={}).json["note"]
    assert client.get("/next").json["audit_left"] == 200


def test_the_page_ends_when_only_skipped_rows_are_left(client):
    *decided, last = Review("run").next(1000)["id"]
    Review("run").answer(dict.fromkeys(decided, "negative"))
    assert client.get("/next").json["row"]["id"] == last
    after = client.post("/decisions", json={"id": last, "decision": "skip"}).json
    assert (after["row"], after["skipped"]) == (None, 1)


@pytest.fixture
def browser():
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
        size = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        chrome.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        yield chrome


@contextmanager
def served():
    command = [sys.executable, "-m", "keras_pubn", "review", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/\w+/", server.stdout.readline())[0]
        finally:
            server.kill()


def test_a_review_by_keyboard_in_a_narrow_window_survives_a_kill(record, browser):
    cells = pd.read_parquet("run/review/cells.parquet")
    cells.assign(title=MARKUP, note="w" * 300).to_parquet("run/review/cells.parquet")

    def until(condition):
        return WebDriverWait(browser, 60, 0.05).until(lambda _: condition())

    def text(name):
        return browser.find_element("id", name).text

    def shown():
        return browser.find_element("id", "row").get_attribute("data-id")

    def press(key):
        before = shown()
        time.sleep(0.3)  # A quicker key counts as a double tap.
        browser.switch_to.active_element.send_keys(key)
        return until(lambda: shown() != before and shown())

    with served() as address:
        browser.get(address)
        first = until(shown)
        assert MARKUP in text("row")
        second, third, _ = press("p"), press("n"), press("s")
        assert press("u") == third
        until(
            lambda: (
                "Answered 2 rows, of which 1" in text("progress") and "skip" not in text("progress")
            )
        )
        assert browser.find_elements("css selector", "img") == []
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
        assert browser.get_log("browser") == []
    time.sleep(0.3)
    browser.switch_to.active_element.send_keys("p")
    until(lambda: "does not answer" in text("error"))

    with served() as address:
        browser.get(address)
        until(lambda: browser.find_elements("css selector", "#decisions button"))[-1].send_keys(
            Keys.ENTER
        )
        until(lambda: shown() == first)
        press("n")
        until(lambda: "of which 0" in text("progress"))
    decided = Review("run").decisions()
    assert dict(decided[["id", "decision"]].to_numpy()) == {first: "negative", second: "negative"}
