"""Progress in a terminal, and in a log."""

from types import SimpleNamespace

import pytest

from keras_pubn import console
from keras_pubn.console import Console
from keras_pubn.progress import Curve


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_a_bar_shows_in_a_log_as_an_occasional_line(capsys, clock):
    for _ in Console().rows([range(10)] * 10, "Reading", 100):
        clock.now += 6
    lines = [line.rpartition(",")[0] for line in capsys.readouterr().out.splitlines()]
    assert lines == ["Reading: 40%, 40 rows", "Reading: 80%, 80 rows"]


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_a_step_ends_with_its_best_loss(capsys, clock, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    shown = Console()
    with shown.step("Step 1", "sigma", members=1, epochs=2) as watcher:
        watcher(0)(Curve(({"validation_risk": -0.5}, {"validation_risk": 0.1}), best=0))
    with shown.step("Step 2", "pubn", members=1, epochs=2):
        pass
    said = capsys.readouterr().out
    assert "validation loss -0.5000" in said and "from checkpoint" in said
    assert said.count("Lower is better") == 1 and ("━" in said) == (terminal == "1")
