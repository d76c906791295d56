"""The page's routes, and what keeps other sites in the same browser out of them."""

import logging
import tempfile
from collections.abc import Callable
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import flask
import waitress
from flask import request
from pydantic import BaseModel, ValidationError

from keras_pubn.actions.reviewing import Desk
from keras_pubn.errors import PUbNError
from keras_pubn.labeling.ledger import Decision
from keras_pubn.report import review as words
from keras_pubn.runs.tables import write_table
from keras_pubn.web.screening import Screening

_HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Decided(BaseModel):
    id: str
    decision: Decision
    how: Literal["likely", "variety", "audit"] | None = None


def serve(desk: Desk, port: int, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C. `announce` gets the page's address."""
    if not 0 <= port < 1 << 16:
        raise PUbNError(f"--port {port} is no port. Give 1 to 65535, or leave it out.")
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with closing(Screening(desk)) as screening:
        try:
            server = waitress.create_server(make_app(screening), host=_HOST, port=port)
        except OSError as error:
            raise PUbNError(
                f"Could not listen on port {port}: {error.strerror}. Choose another --port, or "
                "leave it out."
            ) from None
        announce(f"http://{_HOST}:{server.effective_port}/")
        server.run()


def make_app(screening: Screening) -> flask.Flask:
    app = flask.Flask(__name__)
    # A site whose name was made to point here still sends that name.
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=1 << 20)
    app.before_request(_refuse_other_sites)

    @app.after_request
    def with_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(OSError)
    @app.errorhandler(PUbNError)
    @app.errorhandler(ValidationError)
    def explain(error: Exception) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.get("/")
    def page() -> flask.Response:
        return app.send_static_file("page.html")

    @app.get("/next")
    def next_row() -> dict[str, Any]:
        return screening.next_row(auditing="audit" in request.args)

    @app.get("/row")
    def row() -> dict[str, Any]:
        return screening.row(request.args["id"])

    @app.get("/image")
    def image() -> flask.Response:
        found = screening.image(request.args["id"])
        return flask.send_file(found, "image/png" if isinstance(found, BytesIO) else None)

    @app.get("/progress")
    def progress() -> dict[str, Any]:
        return screening.progress(request.args.get("only", ""), request.args.get("count", 10, int))

    @app.post("/decisions")
    def decide() -> dict[str, Any]:
        said = _Decided.model_validate(request.get_json())
        screening.decide(said.id, said.decision, None if said.how == "audit" else said.how)
        return next_row()

    @app.post("/audits")
    def start_audit() -> dict[str, str]:
        request.get_json()  # No form can send JSON, and no other site's script without leave.
        asked = screening.desk.ask(audit=True)
        return {"note": "" if asked.margin is None else words.audit_outlook(asked.margin)}

    @app.get("/decisions.<any(csv, xlsx):ending>")
    def export(ending: str) -> flask.Response:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"decisions.{ending}")
            write_table(path, [screening.desk.decisions()])
            content = BytesIO(path.read_bytes())
        return flask.send_file(content, as_attachment=True, download_name=path.name)

    return app


def _refuse_other_sites() -> None:
    """They may link to the page, and no more. Another port of this machine is another site."""
    own = request.host_url.rstrip("/")
    elsewhere = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if request.path != "/" and (elsewhere or request.headers.get("Origin", own) != own):
        flask.abort(403)
