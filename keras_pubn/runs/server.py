"""Serving a finished run over HTTP."""

from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from keras_pubn.config import Reading, validated
from keras_pubn.files import read_json, real_path
from keras_pubn.runs.evaluating import open_scorer
from keras_pubn.runs.folder import Run
from keras_pubn.runtime import TURN
from keras_pubn.scoring.level import about_level
from keras_pubn.windows import listening

_LOOPBACK = "127.0.0.1"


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
    with listening(host, port) as listener, suppress(KeyboardInterrupt):
        with TURN:
            scorer = open_scorer(finished, threshold)
            from keras_pubn.scoring.export import LoadedExport
            from keras_pubn.scoring.server import make_app, make_server

            notes = about_level(read_json(finished.result))
            app = make_app(LoadedExport(scorer), name, reading, notes)
            del scorer
        if host == _LOOPBACK:  # A site whose name was made to point here still sends that name.
            app.config["TRUSTED_HOSTS"] = [_LOOPBACK, "localhost"]
        with closing(make_server(app, listener)) as server:
            place = f"[{host}]" if ":" in host else host
            on_ready(f"http://{place}:{listener.getsockname()[1]}/v1/models/{quote(name)}:predict")
            server.run()
