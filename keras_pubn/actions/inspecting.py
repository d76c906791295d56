"""`inspect`: the data as it is understood, without TensorFlow."""

from dataclasses import dataclass

from keras_pubn.config import Config
from keras_pubn.findings import Findings, merged
from keras_pubn.readers.open import load_task
from keras_pubn.readers.paper_sampling import draw_task
from keras_pubn.report import columns, words


@dataclass(frozen=True)
class Inspection:
    lines: list[str]
    findings: Findings


def inspect(config: Config) -> Inspection:
    task = draw_task(config, config.seed)[0] if config.dataset else load_task(config)
    lines, found = columns.describe_inputs(task)
    return Inspection(words.describe_task(task) + lines, merged(task.findings, found))
