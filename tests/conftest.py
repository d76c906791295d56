import gc
import os
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from keras_pubn.cli import main
from keras_pubn.runtime import load_tensorflow

# Tests run side by side, a core each, and TFDS must not look for a cloud around it.
for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ["NO_GCE_CHECK"] = "true"
load_tensorflow()
gc.set_threshold(20_000)  # as the command does

import tensorflow as tf  # noqa: E402
from samples import QUICK, leads  # noqa: E402

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
settings.register_profile(
    "quick", derandomize=True, max_examples=30, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("quick")


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def pubn(capsys, tmp_path, monkeypatch):
    """Runs the command in a scratch folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        finished = Finished(main([str(a) for a in arguments]), *capsys.readouterr())
        assert finished.status == status, finished.err
        return finished

    return run


@pytest.fixture(scope="session")
def table_run(tmp_path_factory):
    """A folder with leads.csv and the run that was trained on it, with no prior given."""
    folder = tmp_path_factory.mktemp("table")
    leads(1500).drop(columns="truth").to_csv(folder / "leads.csv", index=False)
    arguments = [folder / "leads.csv", "--label", "status", "--id", "id", "--out", folder / "run"]
    assert main(["train", *map(str, arguments), *QUICK, "folds=2", "epochs=8"]) == 0
    return folder
