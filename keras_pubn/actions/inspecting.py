"""`inspect`: the data as it is understood, without TensorFlow."""

from dataclasses import dataclass

from keras_pubn.actions.training import load
from keras_pubn.config import Config
from keras_pubn.findings import Findings, merged
from keras_pubn.report import columns, words


@dataclass(frozen=True)
class Inspection:
    lines: list[str]
    findings: Findings


def inspect(config: Config) -> Inspection:
    task, _ = load(config)
    lines, found = columns.describe_inputs(task)
    return Inspection(words.describe_task(task) + lines, merged(task.findings, found))
