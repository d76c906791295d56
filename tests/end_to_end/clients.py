"""A client of `pubn serve` that needs no port."""

from keras_pubn.config import Reading
from keras_pubn.runs.evaluating import open_scorer
from keras_pubn.runs.folder import Run
from keras_pubn.runs.server import make_app
from keras_pubn.scoring.served import Served

ROUTE = "/v1/models/run:predict"


def client_of(run):
    return make_app(Served(open_scorer(Run.finished(run))), "run", Reading()).test_client()
