"""What all pages are drawn with. It loads quickly, as `pubn status` draws one too."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from keras_pubn.runs.report import advice


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("keras_pubn.runs.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters["percent"] = lambda value, digits=0: f"{value:.{digits}%}"
    environment.filters["count"] = lambda value: f"{round(value):,}"
    environment.globals["advice"] = advice
    return environment
