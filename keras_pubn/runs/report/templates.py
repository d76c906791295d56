"""The Jinja environment of the run's and the review's report, which both import parts.html."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from keras_pubn.runs.report import advice


@cache
def templates() -> Environment:
    """Return an environment that escapes all values, with the filters `percent` and `count`."""
    environment = Environment(
        loader=PackageLoader("keras_pubn.runs.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters["percent"] = lambda value, digits=0: f"{value:.{digits}%}"
    environment.filters["count"] = lambda value: f"{round(value):,}"
    environment.globals["advice"] = advice
    return environment
