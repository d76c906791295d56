"""`serve`: TensorFlow Serving's REST calls, for cells as people type them."""

import base64
import gzip
import io
import json
import logging
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import flask
import waitress
from pydantic import ValidationError
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.task import ErrorTask
from werkzeug.exceptions import HTTPException

from keras_pubn.config import Reading, Strict, validated
from keras_pubn.data.readers.instances import keys_of, read_instances
from keras_pubn.errors import PUbNError
from keras_pubn.files import read_json, real_path
from keras_pubn.findings import Findings
from keras_pubn.runs.evaluating import open_scorer
from keras_pubn.runs.folder import Run
from keras_pubn.runtime import TURN
from keras_pubn.scoring.level import about_level
from keras_pubn.windows import listening

if TYPE_CHECKING:
    from keras_pubn.scoring.served import Served

_LOOPBACK = "127.0.0.1"
_MOST_ROWS = 10_000
_MOST_BYTES = 16 << 20
_LIMITS = f"Send at most {_MOST_ROWS:,} rows and {_MOST_BYTES >> 20} MB in one request."
_MOST_CONNECTIONS = 500  # Python's select() takes 512 sockets on Windows.
_DEFAULT = "serving_default"
_FORM = 'Send JSON such as {"instances": [{"column": cell}]}.'
_STATUS = {
    "version": "1",
    "state": "AVAILABLE",
    "status": {"error_code": "OK", "error_message": ""},
}


class _Request(Strict):
    signature_name: str = ""
    instances: list[Any] | None = None
    inputs: dict[str, list[Any]] | list[Any] | None = None  # by column

    def rows(self) -> list[Any]:
        given = self.instances if self.inputs is None else self.inputs
        if given is None or (self.instances is not None and self.inputs is not None):
            raise PUbNError(f"The request needs either instances or inputs. {_FORM}")
        sizes = set(map(len, given.values())) if isinstance(given, dict) else {len(given)}
        if len(sizes) > 1:
            raise PUbNError("The lists in inputs differ in length. Send null for a gap.")
        if max(sizes, default=0) > _MOST_ROWS:
            flask.abort(413)
        if isinstance(given, list):
            return given
        return [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]


class _Parser(HTTPRequestParser):
    """Reads too large a body to its end without keeping it, so that the client hears the 413."""

    def received(self, data: bytes) -> int:
        if self.body_rcv is not None and self.body_bytes_received > 2 * _MOST_BYTES:
            self.body_rcv.buf.append = lambda data: None
        return super().received(data)


class _Refusal(ErrorTask):
    """What waitress refuses by itself, as JSON like every other error."""

    def execute(self) -> None:
        error = self.request.error
        body = json.dumps({"error": _LIMITS if error.code == 413 else error.body}).encode()
        self.status, self.content_length = f"{error.code} {error.reason}", len(body)
        self.response_headers.append(("Content-Type", "application/json"))
        self.set_close_on_finish()
        self.write(body)


class _Channel(HTTPChannel):
    parser_class = _Parser
    error_task_class = _Refusal


def serve(
    run: str | Path,
    port: int = 8501,
    host: str = _LOOPBACK,
    *,
    threshold: float | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    on_ready: Callable[[str], Any] = lambda address: None,
) -> None:
    """Answer requests to a run's model until Ctrl-C, as `pubn serve` does.

    Args:
        run: a run folder. Its name is the model's.
        port: 0 takes any free one.
        host: the address to listen on. There is no password, so other machines need to be let in.
        threshold: a probability, in place of the run's.
        decimal, date_order: how to read cells such as 1,234 and 01/02/03, if not as in training.
        on_ready: gets the address of the predict call, once the model answers.
    """
    finished = Run.finished(run)
    config, name = finished.config(), real_path(finished.folder).name
    notation = {"decimal": decimal or config.decimal, "date_order": date_order or config.date_order}
    reading = validated(Reading, notation, "serve")
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with listening(host, port) as listener, suppress(KeyboardInterrupt):
        with TURN:
            scorer = open_scorer(finished, threshold)
            from keras_pubn.scoring.served import Served

            app = make_app(Served(scorer), name, reading, about_level(read_json(finished.result)))
            del scorer
        if host == _LOOPBACK:  # A site whose name was made to point here still sends that name.
            app.config["TRUSTED_HOSTS"] = [_LOOPBACK, "localhost"]
        server = waitress.create_server(app, sockets=[listener], connection_limit=_MOST_CONNECTIONS)
        server.channel_class = _Channel
        with closing(server):
            place = f"[{host}]" if ":" in host else host
            on_ready(f"http://{place}:{listener.getsockname()[1]}/v1/models/{quote(name)}:predict")
            server.run()


def make_app(served: "Served", name: str, reading: Reading, notes: Findings = ()) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = _MOST_BYTES

    def predictions(rows: list[Any], signature: str = _DEFAULT) -> list[dict[str, Any]]:
        if not rows:
            return []
        rows = [_unpacked(row, n, served.schema.kind == "images") for n, row in enumerate(rows, 1)]
        if signature != _DEFAULT or served.is_for_the_export(rows[0]):
            return served.predictions([served.as_sent(rows, signature)], signature)
        return served.predictions(read_instances(rows, served.schema, reading), signature)

    # The first call sets the graph up, which no client should wait for.
    is_table = served.schema.kind == "table"
    with suppress(PUbNError):
        predictions([dict.fromkeys(keys_of(served.schema)) if is_table else served.example])

    @app.url_value_preprocessor
    def known_model(_: Any, values: dict[str, str] | None) -> None:
        if values and values.pop("model") != name:
            flask.abort(404)

    @app.get("/v1/models/<model>")
    @app.get("/v1/models/<model>/versions/1")
    def status() -> dict[str, Any]:
        said = {"notes": [note.message for note in notes]} if notes else {}
        return {"model_version_status": [_STATUS], **said}

    @app.get("/v1/models/<model>/metadata")
    @app.get("/v1/models/<model>/versions/1/metadata")
    def metadata() -> dict[str, Any]:
        return {
            "model_spec": {"name": name, "signature_name": "", "version": "1"},
            "metadata": {"signature_def": {"signature_def": served.signature_defs}},
        }

    @app.post("/v1/models/<model>:predict")
    @app.post("/v1/models/<model>/versions/1:predict")
    def predict() -> dict[str, Any]:
        request = _Request.model_validate_json(_body(flask.request))
        signature = request.signature_name or _DEFAULT
        outputs = served.outputs(signature)
        found = predictions(request.rows(), signature)
        if request.inputs is None:
            return {"predictions": found}
        return {"outputs": {key: [one[key] for one in found] for key in outputs}}

    @app.errorhandler(PUbNError)
    def bad_rows(error: PUbNError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.errorhandler(ValidationError)
    def bad_form(error: ValidationError) -> tuple[dict[str, str], int]:
        problem = error.errors()[0]
        place = "".join(f"{key}: " for key in problem["loc"][:1])
        return {"error": f"{place}{problem['msg']}. {_FORM}"}, 400

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[dict[str, Any], int]:
        model = f"/v1/models/{name}"
        routes = f"This server answers POST {model}:predict, GET {model} and GET {model}/metadata."
        code = error.code or 500
        return {
            "error": {404: routes, 405: routes, 413: _LIMITS}.get(code, error.description)
        }, code

    return app


def _body(request: flask.Request) -> bytes:
    body, encoding = request.get_data(cache=False), (request.content_encoding or "identity").lower()
    if encoding == "identity":
        return body
    if encoding != "gzip":
        flask.abort(415, f"The body is encoded as {encoding}. Send it plain or as gzip.")
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(_MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise PUbNError(f"The body is not the gzip that its header names: {error}.") from error
    return body if len(body) <= _MOST_BYTES else flask.abort(413)


def _unpacked(value: Any, row: int, as_bytes: bool) -> Any:
    """An instance with each {"b64": ...} as the text, or the image file, that it holds."""
    if not isinstance(value, dict):
        return value
    if value.keys() != {"b64"}:
        return {key: _unpacked(inner, row, as_bytes) for key, inner in value.items()}
    try:
        content = base64.b64decode("".join(str.split(value["b64"])), b"-_", validate=True)
        return content if as_bytes else content.decode()
    except (ValueError, TypeError):
        what = "a file" if as_bytes else "UTF-8 text"
        raise PUbNError(f"instances, row {row}: b64 must hold {what} in base64.") from None
