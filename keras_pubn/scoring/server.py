"""An HTTP server with TensorFlow Serving's REST calls, which also reads cells as people type them.

Flask has the routes and waitress the connections. Every error is answered as {"error": message}.
"""

import gzip
import io
import json
import logging
import socket
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import flask
import waitress
from pydantic import ValidationError
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.task import ErrorTask
from werkzeug.exceptions import HTTPException

from keras_pubn.config import Reading, StrictModel
from keras_pubn.errors import PUbNError
from keras_pubn.findings import Findings
from keras_pubn.scoring.instances import decode_base64, read_exactly, read_instances

if TYPE_CHECKING:
    from keras_pubn.scoring.export import LoadedExport

_MOST_ROWS = 10_000
_MOST_BYTES = 16 << 20
_LIMITS = f"Send at most {_MOST_ROWS:,} rows and {_MOST_BYTES >> 20} MB in one request."
_MOST_CONNECTIONS = 500  # Python's select() takes 512 sockets on Windows.
_DEFAULT = "serving_default"
_FORM = 'Send JSON such as {"instances": [{"column": cell}]}.'
_NO_ERROR = {"error_code": "OK", "error_message": ""}


def make_app(
    model: "LoadedExport", name: str, reading: Reading, notes: Findings = ()
) -> flask.Flask:
    """Make the application that answers for one model.

    Args:
        name: the model's name in the routes.
        reading: how to read numbers and dates whose notation training did not settle.
        notes: what the status call should say about the model.
    """
    app, schema = flask.Flask(__name__, static_folder=None), model.schema
    app.config["MAX_CONTENT_LENGTH"] = _MOST_BYTES
    input_names, headings = set(schema.input_names().values()), set(schema.headings)

    def predictions(rows: list[Any], signature: str) -> list[dict[str, Any]]:
        if not rows:
            return []
        rows = [decode_base64(row, n, schema.kind == "images") for n, row in enumerate(rows, 1)]
        # A client that was written for the export uses its input names, and not the columns'.
        is_for_export = isinstance(rows[0], dict) and rows[0].keys() == input_names != headings
        if is_for_export or signature != _DEFAULT:
            batch = read_exactly(rows, schema, signature, model.inputs(signature))
            return model.predict([batch], signature)
        return model.predict(read_instances(rows, schema, reading), signature)

    # The first call sets the graph up, which no client should wait for.
    with suppress(PUbNError):
        predictions([dict.fromkeys(headings) or model.example], _DEFAULT)

    @app.url_value_preprocessor
    def known_model(_: Any, values: dict[str, str] | None) -> None:
        if values and values.pop("model") != name:
            flask.abort(404)

    @app.get("/v1/models/<model>")
    @app.get("/v1/models/<model>/versions/1")
    def status() -> dict[str, Any]:
        version = {"version": "1", "state": "AVAILABLE", "status": _NO_ERROR}
        said = {"notes": [note.message for note in notes]} if notes else {}
        return {"model_version_status": [version], **said}

    @app.get("/v1/models/<model>/metadata")
    @app.get("/v1/models/<model>/versions/1/metadata")
    def metadata() -> dict[str, Any]:
        return {
            "model_spec": {"name": name, "signature_name": "", "version": "1"},
            "metadata": {"signature_def": {"signature_def": model.signature_defs}},
        }

    @app.post("/v1/models/<model>:predict")
    @app.post("/v1/models/<model>/versions/1:predict")
    def predict() -> dict[str, Any]:
        request = _read_request(flask.request)
        signature = request.signature_name or _DEFAULT
        outputs = model.outputs(signature)
        found = predictions(request.rows(), signature)
        if request.inputs is None:
            return {"predictions": found}
        return {"outputs": {key: [one[key] for one in found] for key in outputs}}

    @app.errorhandler(PUbNError)
    def bad_request(error: PUbNError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[dict[str, Any], int]:
        path, code = f"/v1/models/{name}", error.code or 500
        routes = f"This server answers POST {path}:predict, GET {path} and GET {path}/metadata."
        message = {404: routes, 405: routes, 413: _LIMITS}.get(code, error.description)
        return {"error": message}, code

    return app


def make_server(app: flask.Flask, listener: socket.socket) -> Any:
    """Make a server for the application on a listening socket. Its `run` answers until Ctrl-C."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = waitress.create_server(app, sockets=[listener], connection_limit=_MOST_CONNECTIONS)
    server.channel_class = _Channel
    return server


class _Request(StrictModel):
    """The body of a predict call."""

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


def _read_request(request: flask.Request) -> _Request:
    body, encoding = request.get_data(cache=False), (request.content_encoding or "identity").lower()
    if encoding not in ("identity", "gzip"):
        flask.abort(415, f"The body is encoded as {encoding}. Send it plain or as gzip.")
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(_MOST_BYTES + 1)
        if len(body) > _MOST_BYTES:
            flask.abort(413)
        return _Request.model_validate_json(body)
    except (OSError, EOFError, zlib.error) as error:
        raise PUbNError(f"The body is not the gzip that its header names: {error}.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"{key}: " for key in problem["loc"][:1])
        raise PUbNError(f"{place}{problem['msg']}. {_FORM}") from error


class _Parser(HTTPRequestParser):
    """Reads too large a body to its end without keeping it, so that the client hears the 413."""

    def received(self, data: bytes) -> int:
        if self.body_rcv is not None and self.body_bytes_received > 2 * _MOST_BYTES:
            self.body_rcv.buf.append = lambda data: None
        return super().received(data)


class _Refusal(ErrorTask):
    """Answers in JSON, like every other error, what waitress refuses by itself."""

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
