"""Real processes on the loopback interface: workers, a parallel search, and signals."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import KNOWN_SHARES, leads, result_of, scores_of

pytestmark = pytest.mark.slow

TRAIN = [sys.executable, Path(__file__).parents[2] / "train.py"]
RUN = ["leads.csv", "--label", "status", "--id", "id", *KNOWN_SHARES, "checkpoint_seconds=0"]


@pytest.fixture
def start(pubn):
    leads().drop(columns="truth").to_csv("leads.csv", index=False)
    processes = []

    def launch(*command, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # Under a background job SIGINT is ignored, and children inherit that unless it is handled.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.append(subprocess.Popen(map(str, command), env=os.environ | variables, **pipes))
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()
        process.communicate()


def finish(process, status=0):
    out, err = process.communicate(timeout=240)
    assert process.returncode == status, err[-3000:]
    return out, err


def wait_for(process, pattern):
    while not list(Path().glob(pattern)):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def cluster(start, *arguments):
    workers = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    setups = [{"cluster": workers, "task": {"type": "worker", "index": at}} for at in range(2)]
    return [start(*TRAIN, *arguments, TF_CONFIG=json.dumps(setup)) for setup in setups]


def test_two_workers_survive_a_death_and_match_one_process(pubn, start):
    # Two workers add up in another order, and long steps would magnify that rounding.
    run = [*RUN, "epochs=20", "steps_per_epoch=10", "learner=network", "network=mlp", "width=64"]
    run += ["learning_rate=0.001", "sigma_learning_rate=0.001"]
    chief, worker = cluster(start, *run, "--out", "two")
    wait_for(chief, "two/checkpoint/pubn-*.npz")
    worker.kill()
    assert "A worker stopped answering" in finish(chief, 2)[1]
    chief, worker = cluster(start, *run, "--out", "two", "--resume")
    said = finish(chief)[0]
    assert "2 replicas" in said and "from checkpoint" in said and "Done in" in said
    assert finish(worker)[0] == ""
    pubn("train", *run, "--out", "one")
    np.testing.assert_allclose(
        scores_of("two").sort_index(), scores_of("one").sort_index(), atol=1e-4
    )


def test_two_workers_match_one_process_with_the_default_blend(pubn, start):
    run = ["leads.csv", "--label", "status", "--id", "id", "--set", "folds=3"]
    for process in cluster(start, *run, "--out", "two"):
        finish(process)
    pubn("train", *run, "--out", "one")
    assert result_of("two")["learners"]["network"] > 0
    np.testing.assert_allclose(
        scores_of("two").sort_index(), scores_of("one").sort_index(), atol=1e-3
    )


def test_interrupted_and_killed_it_ends_as_if_never_stopped(pubn, start):
    run = [*RUN, "epochs=30", "learner=network"]
    process = start(*TRAIN, *run, "--out", "run")
    wait_for(process, "run/checkpoint/sigma*.npz")
    process.send_signal(signal.SIGINT)
    err = finish(process, 130)[1]
    assert err.endswith("--out run --resume\n") and "Traceback" not in err

    process = start(*TRAIN, *run, "--out", "run", "--resume")
    wait_for(process, "run/checkpoint/pubn*.npz")
    process.kill()
    finish(process, -signal.SIGKILL)
    # What docs/scale.md advises for a GPU must not refuse any of our operations.
    last = start(*TRAIN, *run, "--out", "run", "--resume", TF_DETERMINISTIC_OPS="1")
    assert finish(last)[1] == ""
    pubn("train", *run, "--out", "whole")
    assert scores_of("run").equals(scores_of("whole"))
    assert not list(Path("run").rglob(".*"))


def test_a_parallel_search_shares_its_trials(start):
    oracle = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(free_port())}
    command = [sys.executable, "-m", "keras_pubn", "tune", *RUN, "--out", "run"]
    command += ["--set", "learner=network", "search.space.learning_rate=[0.003,0.01]"]
    names = ["chief", "tuner0", "tuner1"]
    processes = [start(*command, **oracle, KERASTUNER_TUNER_ID=name) for name in names]
    trials = [finish(process)[0].count("Trial ") for process in processes]
    assert trials[0] == 1  # The chief tries only the default.
    assert sum(trials) == len(pd.read_csv("run/trials.csv")) == 7
    assert len(scores_of("run"))
