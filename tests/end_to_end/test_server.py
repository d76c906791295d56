"""`pubn serve`: its routes, and one real process. test_serving.py has texts, images and arrays."""

import base64
import gzip
import http.client
import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from clients import ROUTE, client_of
from samples import leads, scores_of

from keras_pubn import PUbNError
from keras_pubn.config import Reading
from keras_pubn.data.schema import SCHEMA_VERSION, Column, Schema
from keras_pubn.scoring import instances
from keras_pubn.scoring.instances import read_instances

ROW = {"Spend (€)": 900, "2nd score": 1.5, "city": "Oslo", "class": "yes", "joined": "2022-03-01"}
TEXTS = ("city", "class", "joined")


@pytest.fixture(scope="module")
def client(table_run):
    return client_of(table_run / "run")


@pytest.fixture
def typed(pubn, table_run):
    """Rows as people type them, and what `predict` gives them."""
    rows = json.loads(leads(20, seed=5).to_json(orient="records"))
    rows += [dict.fromkeys(ROW), ROW | {"Spend (€)": "1,234.50", "joined": "3 March 2023"}]
    rows += [ROW | {"2nd score": "n/a", "city": " OSLO ", "class": True}]
    pd.DataFrame(rows, columns=list(ROW)).assign(id=range(23)).to_csv("new.csv", index=False)
    pubn("predict", table_run / "run", "new.csv")
    return rows, scores_of("scores.csv")


def test_typed_cells_score_as_in_a_file_together_alone_or_by_column(client, typed):
    rows, scores = typed
    together = client.post(ROUTE, json={"instances": rows}).json["predictions"]
    shouted = [{key.upper(): cell for key, cell in row.items()} for row in rows]
    alone = [client.post(ROUTE, json={"instances": [r]}).json["predictions"][0] for r in shouted]
    columns = {name: [row[name] for row in rows] for name in ROW}
    for answer in (together, alone, client.post(ROUTE, json={"inputs": columns}).json["outputs"]):
        answer = pd.DataFrame(answer)
        np.testing.assert_allclose(answer.probability, scores.probability, atol=1e-4)
        assert answer.prediction.tolist() == scores.prediction.tolist()
    assert client.post(ROUTE, json={"instances": []}).json == {"predictions": []}


@pytest.mark.parametrize(
    ("second", "said"),
    [
        (ROW | {"Spend (€)": "plenty"}, "'plenty' in row 2"),
        (ROW | {"Spend (€)": [1, 2]}, "in row 2"),
        (ROW | {"Spend (€)": float("inf")}, "infinite, such as 'inf' in row 2"),
        (ROW | {"city": ["Oslo"]}, "'city' is a list or an object in row 2"),
        (ROW | {"city": {"b64": "/w=="}}, "row 2: b64 must hold UTF-8"),
        (ROW | {"city": {"b64": "Oslo!"}}, "row 2: b64 must hold UTF-8"),
        (ROW | {"joined": "2022-13-45"}, "'2022-13-45' in row 2"),
        (ROW | {"joined": "01/02/2023"}, "row 2, column 'joined'"),
        ({key.replace("city", "citty"): v for key, v in ROW.items()}, "row 2 lacks 'city'"),
        ([900, 1.5], "row 2 is not an object"),
    ],
)
def test_a_bad_row_is_named(client, second, said):
    answer = client.post(ROUTE, json={"instances": [ROW, second]})
    assert answer.status_code == 400 and said in answer.json["error"]


def test_a_bad_request_gets_its_reason_as_json(client):
    bodies = ["", "{", "[]", "{}", '{"instances": 3}', '{"rows": []}', '{"instances": ["\\ud800"]}']
    for body in [*bodies, "[" * 5000, '{"inputs": {"a": [1], "b": []}}']:
        answer = client.post(ROUTE, data=body)
        assert answer.status_code == 400 and "Send" in answer.json["error"], body
    for body in (json.dumps({"instances": [1] * 10_001}), " " * (17 << 20)):
        answer = client.post(ROUTE, data=body)
        assert answer.status_code == 413 and "10,000 rows and 16 MB" in answer.json["error"]
    for answer in (client.get(ROUTE), client.post("/v1/models/other:predict"), client.get("/")):
        assert answer.status_code == 404 and ROUTE in answer.json["error"]
    assert client.get("/v1/models/run").json["model_version_status"][0]["state"] == "AVAILABLE"


def test_base64_and_gzip_are_unpacked(client):
    def post(body, encoding="gzip"):
        return client.post(ROUTE, data=body, headers={"Content-Encoding": encoding})

    plain = client.post(ROUTE, json={"instances": [ROW]}).json
    coded = ROW | {key: {"b64": base64.b64encode(ROW[key].encode()).decode()} for key in TEXTS}
    packed = gzip.compress(json.dumps({"instances": [coded]}).encode())
    assert post(packed).json == plain
    assert "not the gzip" in post(packed[:-9]).json["error"]
    assert post(gzip.compress(b" " * (17 << 20))).status_code == 413
    assert post(packed, "br").status_code == 415


def test_a_client_of_the_export_gets_the_same_answers(client, pubn, table_run):
    pubn("export", table_run / "run", "--out", "serving/1")
    for name in ("example_request.json", "example_strings.json"):
        assert client.post(ROUTE, data=Path("serving/1", name).read_bytes()).status_code == 200
    signatures = client.get("/v1/models/run/metadata").json["metadata"]["signature_def"]
    inputs = signatures["signature_def"]["serving_default"]["inputs"]
    assert inputs["arg_class"]["dtype"] == "DT_STRING"
    assert inputs["arg_2nd_score"]["tensor_shape"]["dim"] == [{"size": "-1", "name": ""}]
    described = json.loads(Path("serving/1/inputs.json").read_text("utf-8"))["inputs"]
    row = {name: ROW[described[name]["column"]] for name in inputs}
    (typed,) = client.post(ROUTE, json={"instances": [ROW]}).json["predictions"]
    assert client.post(ROUTE, json={"instances": [row]}).json["predictions"] == [typed]
    strings = {name: [str(cell)] for name, cell in row.items()}
    answer = client.post(ROUTE, json={"signature_name": "serving_strings", "inputs": strings}).json
    assert answer["outputs"] == {name: [v] for name, v in (typed | {"unreadable": 0}).items()}
    for wrong in (None, "1.5", [1.5]):
        answer = client.post(ROUTE, json={"instances": [row, row | {"arg_2nd_score": wrong}]})
        assert "row 2: serving_default takes 'arg_2nd_score' as float32" in answer.json["error"]
    answer = client.post(ROUTE, json={"signature_name": "other", "instances": [row]})
    assert "no signature 'other'" in answer.json["error"]


def test_fields_of_objects_are_columns_and_numbers_need_no_notation():
    schema = Schema(kind="table", columns=[Column(name="user.age", type="number", decimal=",")])
    rows = [{"user": {"Age": 1.234}}, {"user": None}, {"user.age": "1.234,5"}]
    (batch,) = read_instances(rows, schema, Reading())
    np.testing.assert_allclose(batch.inputs["user.age"], [1.234, np.nan, 1234.5])
    with pytest.raises(PUbNError, match="row 1 lacks 'user.age'"):
        list(read_instances([{"user": {}}], schema, Reading()))


@pytest.mark.parametrize("kind", ["number", "date", "category"])
@pytest.mark.parametrize("format", [{}, {"decimal": "."}, {"decimal": ","}, {"unit": "%"}])
def test_plain_cells_are_read_as_the_table_reader_reads_them(monkeypatch, kind, format):
    columns = [Column(name="v", type=kind, **format)]
    schema = Schema(kind="table", version=SCHEMA_VERSION, columns=columns)

    def read(cell):
        try:
            (batch,) = read_instances([{"v": cell}], schema, Reading())
        except PUbNError as error:
            return str(error)
        return repr(batch.inputs).replace(" 00:00", "")  # A date means its midnight.

    cells = [None, "", 7, -0.25, 1.234, 1e-7, 1e39, "007", "1.5", "1.234", "0.12345", " a ", True]
    cells += ["2000-01-01", "2099-12-28", "2023-02-29", "e\u0301"]
    directly = list(map(read, cells))
    monkeypatch.setattr(instances, "_is_plain", lambda *_: False)
    assert directly == list(map(read, cells))


def test_a_list_fills_its_columns():
    columns = [Column(name=f"v{at}", type="number", list_name="v", position=at) for at in (0, 1)]
    rows = [{"v": [1, 2.5]}, {"v": None}]
    (batch,) = read_instances(rows, Schema(kind="table", columns=columns), Reading())
    np.testing.assert_array_equal(batch.inputs["v1"], [2.5, np.nan])


def test_a_busy_port_and_a_wrong_run_are_refused(pubn, table_run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = pubn("serve", table_run / "run", "--port", taken.getsockname()[1], status=2)
    assert "Choose another --port" in said.err
    assert "not a finished run" in pubn("serve", table_run, "--port", 0, status=2).err


@pytest.mark.slow
def test_a_real_server_answers_several_clients_and_ends_cleanly(table_run, typed):
    rows, scores = typed
    command = [sys.executable, "-m", "keras_pubn", "serve", table_run / "run", "--port", "0"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def post(body, **headers):
        connection = http.client.HTTPConnection(address.netloc, timeout=60)
        connection.request("POST", address.path, body, headers)
        return connection.getresponse()

    def probability(row):
        return json.load(post(json.dumps({"instances": [row]})))["predictions"][0]["probability"]

    try:
        address = urlsplit(server.stdout.readline().strip())
        assert (address.hostname, address.path) == ("127.0.0.1", ROUTE)
        with ThreadPoolExecutor(8) as pool, ExitStack() as idle:
            for _ in range(200):
                idle.enter_context(socket.create_connection((address.hostname, address.port)))
            answers = list(pool.map(probability, rows))
        np.testing.assert_allclose(answers, scores.probability, atol=1e-4)
        unsent = post(b"", **{"Content-Length": str(1 << 30)})  # is refused without waiting
        for answer in (unsent, post(bytes(70 << 20)), post(bytes(1 << 20) for _ in range(70))):
            assert answer.status == 413 and "16 MB" in json.load(answer)["error"]
        assert post(json.dumps({"instances": []}), Host="elsewhere.test").status == 400
        server.send_signal(signal.SIGTERM)
        assert server.communicate(timeout=30)[1] == "" and server.returncode == 0
    finally:
        server.kill()
