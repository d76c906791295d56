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
from samples import QUICK, leads, scores_of

pytestmark = pytest.mark.slow

TRAIN = [sys.executable, Path(__file__).parents[2] / "train.py"]
RUN = ["leads.csv", "--label", "status", "--id", "id", *QUICK, "checkpoint_seconds=0"]
LONG = [*RUN, "epochs=30", "refine_rounds=1"]


@pytest.fixture
def start(pubn):
    leads().drop(columns="truth").to_csv("leads.csv", index=False)
    processes = []

    def launch(*command, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # Under a background job SIGINT is ignored, and children inherit that unless it is handled.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.append(subprocess.Popen(command, env=os.environ | variables, **pipes))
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


def test_two_workers_match_one_process(pubn, start):
    chief, worker = cluster(start, *RUN, "--out", "two")
    assert "Done in" in finish(chief)[0]
    assert finish(worker)[0] == ""
    pubn("train", *RUN, "--out", "one")
    np.testing.assert_allclose(
        scores_of("two").sort_index(), scores_of("one").sort_index(), atol=1e-4
    )


def test_a_dead_worker_is_reported_and_the_run_resumes(start):
    chief, worker = cluster(start, *RUN, "epochs=10", "--out", "run")
    wait_for(chief, "run/checkpoint/pubn-*.npz")
    worker.kill()
    assert "A worker stopped answering" in finish(chief, 2)[1]
    chief, worker = cluster(start, *RUN, "epochs=10", "--out", "run", "--resume")
    assert "from checkpoint" in finish(chief)[0]
    finish(worker)


def test_killed_in_each_step_it_ends_as_if_never_stopped(start):
    whole = start(*TRAIN, *LONG, "--out", "whole")
    for step in ("sigma", "pubn", "refine"):
        process = start(*TRAIN, *LONG, "--out", "run", "--resume")
        wait_for(process, f"run/checkpoint/{step}*.npz")
        process.kill()
        finish(process, -signal.SIGKILL)
    finish(start(*TRAIN, *LONG, "--out", "run", "--resume"))
    assert finish(whole)[1] == ""
    assert scores_of("run").equals(scores_of("whole"))


def test_ctrl_c_prints_the_way_on(start):
    process = start(*TRAIN, *LONG, "--out", "run")
    wait_for(process, "run/checkpoint/sigma*.npz")
    process.send_signal(signal.SIGINT)
    err = finish(process, 130)[1]
    assert err.endswith("--out run --resume\n") and "Traceback" not in err


def test_a_parallel_search_shares_its_trials(start):
    oracle = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(free_port())}
    command = [sys.executable, "-m", "keras_pubn", "tune", *RUN, "--out", "run"]
    command += ["--set", "search.space.learning_rate=[0.003,0.01]"]
    names = ["chief", "tuner0", "tuner1"]
    processes = [start(*command, **oracle, KERASTUNER_TUNER_ID=name) for name in names]
    trials = [finish(process)[0].count("Trial ") for process in processes]
    assert trials[0] == 0 and sum(trials) == len(pd.read_csv("run/trials.csv")) == 6
    assert len(scores_of("run"))
