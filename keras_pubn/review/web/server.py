"""The page's routes, and the guards that keep other accounts and other sites out of them.

The server listens on the loopback address only. Every path starts with a secret, since a cookie
would also go to every other port of the machine.
"""

import logging
import mimetypes
import secrets
import tempfile
from collections.abc import Callable
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import flask
import waitress
from flask import g, request
from pydantic import BaseModel, ValidationError

from keras_pubn.errors import PUbNError
from keras_pubn.review import exporting, messages
from keras_pubn.review.web.screening import Screening
from keras_pubn.windows import listening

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
    saw: list[str] = []  # the times of the row's decisions that the page showed


class _Noted(BaseModel):
    id: str
    note: str


class _Undone(BaseModel):
    id: str
    time: str  # of the decision to take back


def serve(screening: Screening, port: int, announce: Callable[[str], None]) -> None:
    """Serve the page until Ctrl-C. `announce` is called with its address."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    secret = secrets.token_hex(24)
    with closing(screening), listening(_HOST, port) as listener:
        server = waitress.create_server(make_app(screening, secret), sockets=[listener])
        announce(f"http://{_HOST}:{listener.getsockname()[1]}/{secret}/")
        server.run()


def make_app(screening: Screening, secret: str) -> flask.Flask:
    """Return the app that serves a screening under /SECRET/."""
    # Windows takes these from its registry, which often calls a script plain text.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    app = flask.Flask(__name__, static_url_path=f"/{secret}/static")
    routes = flask.Blueprint("page", __name__, url_prefix=f"/{secret}")
    # A site whose name was made to point here still sends that name.
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=1 << 20)

    @app.before_request
    def guard() -> tuple[dict[str, str], int] | None:
        if not secrets.compare_digest(request.path.split("/")[1].encode(), secret.encode()):
            return {"error": _WRONG_ADDRESS}, 403
        _refuse_other_sites()
        g.screening = screening.current()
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
        return g.screening.next_row(auditing="audit" in request.args)

    @routes.get("/row")
    def row() -> dict[str, Any]:
        return g.screening.row(request.args["id"])

    @routes.get("/image")
    def image() -> flask.Response:
        return flask.send_file(*g.screening.image(request.args["id"]))

    @routes.get("/progress")
    def progress() -> dict[str, Any]:
        only, count = request.args.get("only", ""), request.args.get("count", 10, int)
        is_kept = "row" not in request.args or g.screening.keep(request.args["row"])
        return g.screening.progress(only, count, request.args.getlist("found")) | {"kept": is_kept}

    @routes.get("/search")
    def search() -> dict[str, Any]:
        return g.screening.search(request.args["words"])

    @routes.post("/decisions")
    def decide() -> dict[str, Any]:
        said = _Decided.model_validate(request.get_json())
        return g.screening.decide(said.id, said.decision, said.saw, "audit" in request.args)

    @routes.post("/undo")
    def undo() -> dict[str, Any]:
        said = _Undone.model_validate(request.get_json())
        return g.screening.undo(said.id, said.time)

    @routes.post("/notes")
    def note() -> dict[str, Any]:
        said = _Noted.model_validate(request.get_json())
        g.screening.note(said.id, said.note)
        return {}

    @routes.post("/audits")
    def start_audit() -> dict[str, str]:
        request.get_json()  # Neither a form nor another site's script can send JSON.
        g.screening.audit()
        return {"note": messages.AUDIT}

    @routes.get("/decisions.<any(csv, xlsx, ris):ending>")
    def download(ending: str) -> flask.Response:
        g.screening.refuse_if_blind()
        with tempfile.TemporaryDirectory() as folder:
            exporting.export(g.screening.session, path := Path(folder, f"decisions.{ending}"))
            content = BytesIO(path.read_bytes())
        return flask.send_file(content, as_attachment=True, download_name=path.name)

    app.register_blueprint(routes)
    return app


def _refuse_other_sites() -> None:
    """Other sites may only link to the page. Another port of this machine is another site."""
    own = request.host_url.rstrip("/")
    elsewhere = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if request.endpoint != "page.page" and (elsewhere or request.headers.get("Origin", own) != own):
        flask.abort(403)
