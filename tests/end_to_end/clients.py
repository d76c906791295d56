"""A client of `pubn serve` that needs no port."""

from keras_pubn.config import Reading
from keras_pubn.runs.folder import Run
from keras_pubn.runs.predicting import open_scorer
from keras_pubn.scoring.export import LoadedExport
from keras_pubn.scoring.server import make_app

ROUTE = "/v1/models/run:predict"


def client_of(run):
    model = LoadedExport(open_scorer(Run.finished(run)))
    return make_app(model, "run", Reading()).test_client()
