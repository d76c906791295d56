"""The page's routes, and what keeps other accounts and other sites out of them."""

import logging
import secrets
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

from keras_pubn.errors import PUbNError
from keras_pubn.review import words
from keras_pubn.review.record import Decision
from keras_pubn.review.session import Session
from keras_pubn.review.web.screening import Screening
from keras_pubn.runs.tables import write_table

_HOST = "127.0.0.1"
_WRONG_ADDRESS = (
    "This address is incomplete, or that of an earlier `pubn review`. Nothing was recorded. Open "
    "the address that the running command printed."
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Decided(BaseModel):
    id: str
    decision: Literal["positive", "negative", "skip"]
    saw: Decision | None = None  # the row's decision, as the page showed it
    how: Literal["likely", "variety", "added", "audit"] | None = None


class _Undone(BaseModel):
    id: str
    time: str  # of the decision to take back


def serve(session: Session, port: int, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C. `announce` gets the page's address."""
    if not 0 <= port < 1 << 16:
        raise PUbNError(f"--port {port} is no port. Give 1 to 65535, or leave it out.")
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    secret = secrets.token_hex(24)
    with closing(Screening(session)) as screening:
        try:
            server = waitress.create_server(make_app(screening, secret), host=_HOST, port=port)
        except OSError as error:
            raise PUbNError(
                f"Could not listen on port {port}: {error.strerror}. Choose another --port, or "
                "leave it out."
            ) from None
        announce(f"http://{_HOST}:{server.effective_port}/{secret}/")
        server.run()


def make_app(screening: Screening, secret: str) -> flask.Flask:
    """The `secret` starts every path. A cookie would also go to every other port of the machine."""
    app = flask.Flask(__name__, static_url_path=f"/{secret}/static")
    routes = flask.Blueprint("page", __name__, url_prefix=f"/{secret}")
    # A site whose name was made to point here still sends that name.
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=1 << 20)

    @app.before_request
    def guard() -> tuple[dict[str, str], int] | None:
        if not secrets.compare_digest(request.path.split("/")[1].encode(), secret.encode()):
            return {"error": _WRONG_ADDRESS}, 403
        _refuse_other_sites()
        return None

    @app.after_request
    def with_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(OSError)
    @app.errorhandler(PUbNError)
    @app.errorhandler(ValidationError)
    def explain(error: Exception) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @routes.get("/")
    def page() -> flask.Response:
        return app.send_static_file("page.html")

    @routes.get("/next")
    def next_row() -> dict[str, Any]:
        return screening.next_row(auditing="audit" in request.args)

    @routes.get("/row")
    def row() -> dict[str, Any]:
        return screening.row(request.args["id"])

    @routes.get("/image")
    def image() -> flask.Response:
        found = screening.image(request.args["id"])
        return flask.send_file(found, "image/png" if isinstance(found, BytesIO) else None)

    @routes.get("/progress")
    def progress() -> dict[str, Any]:
        return screening.progress(request.args.get("only", ""), request.args.get("count", 10, int))

    @routes.post("/decisions")
    def decide() -> dict[str, Any]:
        said = _Decided.model_validate(request.get_json())
        how = None if said.how == "audit" else said.how
        return screening.decide(said.id, said.decision, said.saw, how) | next_row()

    @routes.post("/undo")
    def undo() -> dict[str, Any]:
        said = _Undone.model_validate(request.get_json())
        return screening.undo(said.id, said.time) | next_row()

    @routes.post("/audits")
    def start_audit() -> dict[str, str]:
        request.get_json()  # No form can send JSON, and no other site's script without leave.
        asked = screening.session.ask(audit=True)
        return {"note": "" if asked.margin is None else words.audit_outlook(asked.margin)}

    @routes.get("/decisions.<any(csv, xlsx):ending>")
    def export(ending: str) -> flask.Response:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"decisions.{ending}")
            write_table(path, [screening.session.decisions()])
            content = BytesIO(path.read_bytes())
        return flask.send_file(content, as_attachment=True, download_name=path.name)

    app.register_blueprint(routes)
    return app


def _refuse_other_sites() -> None:
    """They may link to the page, and no more. Another port of this machine is another site."""
    own = request.host_url.rstrip("/")
    elsewhere = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if request.endpoint != "page.page" and (elsewhere or request.headers.get("Origin", own) != own):
        flask.abort(403)
