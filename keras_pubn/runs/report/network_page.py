"""The report of `fit_network`."""

from typing import Any

from keras_pubn.runs.report.page import render_report


def render_network_report(result: dict[str, Any], outcome: Any) -> str:
    return render_report(result, outcome).html
