"""Everything a user can say about a run, checked before TensorFlow loads."""

import re
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    field_validator,
    model_validator,
)

from keras_pubn import upgrade
from keras_pubn.errors import PUbNError, did_you_mean, listing
from keras_pubn.files import read_json
from keras_pubn.importing import IMPORT_PATH
from keras_pubn.method.risks import ETA_FLOOR, METHODS, LossName, Risk
from keras_pubn.upgrade import FORMAT_VERSION

ColumnType = Literal["number", "category", "boolean", "date", "text"]
Count = Annotated[int, Field(ge=1)]
Proportion = Annotated[float, Field(gt=0, lt=1)]
Rate = Annotated[float, Field(gt=0)]
ImportPath = Annotated[str, Field(pattern=f"^{IMPORT_PATH}$")]
# In JSON, a class or a label such as 3 is as likely to be typed without quotes as with them.
Name = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float, bool) else v)]


def _as_share_or_range(value: Any) -> Any:
    """A number, or both ends from "0.1..0.2" or a pair."""
    given = value.split("..") if isinstance(value, str) else value
    try:
        ends = [float(end) for end in (given if isinstance(given, list | tuple) else [given])]
    except (TypeError, ValueError):
        ends = []
    is_share = len(ends) == 1 and 0 < ends[0] < 1
    if not is_share and not (len(ends) == 2 and 0 <= ends[0] < ends[1] <= 1):
        raise ValueError(
            "give a share above 0 and below 1, such as 0.2, or a range, such as 0.1..0.3, with its "
            "lower end first"
        )
    return ends[0] if is_share else ends


ShareOrRange = Annotated[float | list[float], BeforeValidator(_as_share_or_range)]


def ends_of_range(value: float | list[float]) -> tuple[float, float]:
    return (value[0], value[1]) if isinstance(value, list) else (value, value)


def _as_list(paths: Any) -> list[Any]:
    many = paths if isinstance(paths, list | tuple) else [paths] if paths else []
    return [str(path) if isinstance(path, Path) else path for path in many]


# One path or several. One is stored as itself.
Paths = Annotated[
    list[str],
    BeforeValidator(_as_list),
    PlainSerializer(lambda paths: paths[0] if len(paths) == 1 else paths or None),
]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


View = TypeVar("View", bound=Strict)


class Reading(Strict):
    """How to read a table where the file alone does not settle it."""

    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    encoding: str | None = None
    header_row: Count | None = None
    sheet: Name | None = None
    quoting: Literal["double", "none"] | None = None


class Spellings(Strict):
    positive_label: list[Name] = []
    negative_label: list[Name] = []
    unlabeled_label: list[Name] = []

    @field_validator("positive_label", "negative_label", "unlabeled_label", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]


class Data(Reading, Spellings):
    """Where the rows come from."""

    input: Paths = []
    positives: Paths = []
    unlabeled_data: Paths = []
    negatives: Paths = []
    label: Name | None = None
    id: Name | None = None
    ignore: list[Name] = []
    types: dict[str, ColumnType] = {}
    sampling: Literal["pooled", "separate"] | None = None
    labeled_by: Literal["found", "checked", "random"] | None = None
    group: Name | None = None
    time: Name | None = None
    asked: Name | None = None
    value: Name | None = None
    cost: Rate | None = None
    by: Name | None = None

    dataset: str | None = None
    data_dir: str | None = None
    positive_classes: list[Name] = []
    negative_weights: dict[str, Annotated[float, Field(ge=0)]] = {}
    positive_count: Annotated[int, Field(ge=5)] = 500
    negative_count: Annotated[int, Field(ge=5)] = 500
    unlabeled_count: Annotated[int, Field(ge=5)] = 6000
    cut: Count | None = None
    test_on: Literal["test", "holdout"] = "test"
    log_test_error: bool = False

    def side_columns(self) -> dict[str, str]:
        """The columns that describe a row and are no feature of it, by their flag."""
        named = {"--group": self.group, "--time": self.time, "--asked": self.asked}
        return {flag: name for flag, name in named.items() if name}

    def paths(self) -> list[Path]:
        named = (self.input, self.positives, self.negatives, self.unlabeled_data)
        return [Path(name).expanduser() for names in named for name in names]


class Encoding(Strict):
    """What features are made with."""

    encoder: str | None = None
    image_size: Annotated[int, Field(ge=8, le=518)] | None = None


class Machine(Strict):
    """Where and how a network trains."""

    strategy: Literal["auto", "one", "mirrored", "multi_worker"] = "auto"
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    xla: bool = False
    memory_mb: Annotated[int, Field(ge=0)] = 128
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 10.0


class Training(Strict):
    """The settings that a search may vary. The recipe replaces these defaults by its own."""

    tau: Rate = 0.7
    eta: Annotated[float, Field(ge=ETA_FLOOR, le=1)] | None = None
    gamma: Annotated[float, Field(ge=0, le=1)] = 0.5
    loss: LossName = "logistic"
    beta: Annotated[float, Field(ge=0)] = 0.0
    reversal_rate: Annotated[float, Field(ge=0)] = 1.0

    network: (
        Literal[
            "mlp",
            "table",
            "shallow",
            "strokes",
            "compact",
            "edges",
            "edges_dense",
            "contrastive",
            "paper_convnet",
            "paper_resnet18",
            "paper_mlp",
        ]
        | ImportPath
    ) = "mlp"
    width: Count = 64
    augmentation: Literal["auto", "none", "dropout", "photo", "warp", "bend", "shift"] = "none"
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    sparsity: Annotated[float, Field(ge=0)] = 0.0
    optimizer: Literal["adamw", "amsgrad", "muon"] = "adamw"
    schedule: Literal["cosine", "constant", "steps"] = "cosine"
    learning_rate: Rate = 3e-3
    sigma_learning_rate: Rate = 3e-3
    weight_decay: Annotated[float, Field(ge=0)] = 0.05
    epochs: Count = 20
    steps_per_epoch: Count = 50
    positive_batch: Count = 32
    negative_batch: Count = 32
    unlabeled_batch: Count = 192
    skip_zero_weights: bool = True
    warm_start: bool = False
    guided: bool = False
    refine_rounds: Annotated[int, Field(ge=0)] = 0
    refine_share: Proportion = 0.8
    refine_growth: Annotated[float, Field(ge=1)] = 2.0
    mixup: Annotated[float, Field(ge=0)] = 0.0


class Quick(Strict):
    """The quick learners' settings that a search may vary, as multiples of the usual."""

    leaf_scale: Rate = 1.0
    penalty_scale: Rate = 1.0


class Searchable(Training, Quick):
    pass


# What only PUbN's own two steps read, and a guided network does not.
RISK_KEYS = {"tau", "eta", "beta", "reversal_rate", "sigma_learning_rate"}
# What a recipe fills in where the user has left it open.
RECIPE_KEYS = {*Training.model_fields, "folds", "calibrate", "baselines"}


class Range(Strict):
    min: float
    max: float
    log: bool = False


class Search(Strict):
    tuner: Literal["grid", "random", "bayesian", "hyperband"] = "grid"
    max_trials: Count | None = None
    space: dict[str, Annotated[list[Any], Field(min_length=1)] | Range] = {}


class Config(Data, Encoding, Training, Quick, Machine):
    """All keys, flat. Below the pipeline, a function takes only the view that it needs."""

    format_version: int = FORMAT_VERSION
    out: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    method: str = "pubn"
    recipe: Literal["default", "paper"] = "default"
    learner: Literal["auto", "network", "trees", "linear"] = "auto"
    answers: str | None = None  # a review's record of decisions
    # For the run's review. Left open, they are those of the review so far, or 0.95 and strict.
    recall: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: Literal["strict", "early"] | None = None
    prior: ShareOrRange | None = None
    found: ShareOrRange | None = None  # the share of the positives that have a label
    rho: Annotated[float, Field(ge=0, lt=1)] | None = None

    folds: Annotated[int, Field(ge=1, le=10)] | None = None
    common_holdout: bool = False
    calibrate: bool = True
    threshold: Proportion | str = 0.5
    baselines: bool = True

    paper: dict[str, dict[str, Any]] = {}
    search: Search | None = None

    @model_validator(mode="before")
    @classmethod
    def _named_risk(cls, values: Any) -> Any:
        """A risk that was given as the method brings its π and ρ, if it has them."""
        if not isinstance(values, dict) or not isinstance(risk := values.get("method"), Risk):
            return values
        shares = {key: getattr(risk, key) for key in ("prior", "rho") if getattr(risk, key) > 0}
        unsaid = {key: share for key, share in shares.items() if values.get(key) is None}
        return values | unsaid | {"method": METHODS.name_of(risk)}

    @field_validator("method")
    @classmethod
    def _known_method(cls, method: str) -> str:
        if not METHODS.knows(method):
            raise ValueError(f"there is no method {method!r}. {did_you_mean(method, METHODS)}")
        return method

    @field_validator("threshold", mode="before")
    @classmethod
    def _known_threshold(cls, value: Any) -> Any:
        rule = isinstance(value, str) and re.fullmatch(r"f1|(precision|recall)=0?\.\d+", value)
        if not rule and not (isinstance(value, float) and 0 < value < 1):
            raise ValueError("give a number between 0 and 1, f1, precision=0.9 or recall=0.9")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_format_version(self.format_version, "This config")
        if ends_of_range(self.prior or 0)[0] + (self.rho or 0) > 1 + 1e-9:
            raise ValueError(
                f"prior ({self.prior}) + rho ({self.rho}) is above 1, but they are separate "
                "shares of one population. Lower one, or leave it out to have it estimated."
            )
        if self.prior and self.found:
            raise ValueError("prior and found each say how many positives there are. Give one.")
        both = [name for name in self.positive_classes if self.negative_weights.get(name)]
        if both:
            raise ValueError(
                f"class {listing(both)} is in both positive_classes and negative_weights. "
                "Remove it from one of them."
            )
        if self.dataset and self.paths():
            raise ValueError("dataset and your own files each name the data. Give only one.")
        if self.paths() and not (self.input or self.unlabeled_data):
            raise ValueError("separate files need both --positives and --unlabeled-data.")
        if self.log_test_error and not self.dataset:
            raise ValueError("log_test_error needs the test rows of a named dataset. Leave it out.")
        if self.dataset and not self.positive_classes:
            raise ValueError("a named dataset needs positive_classes, a list of class names.")
        for method, settings in self.paper.items():
            self._known_method(method)
            validated(Training, settings, f"paper.{method}")
        for key, values in (self.search.space if self.search else {}).items():
            check_searchable(key, values)
        return self

    def view(self, kind: type[View]) -> View:
        return kind.model_construct(**{key: getattr(self, key) for key in kind.model_fields})

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def replace(self, **settings: Any) -> "Config":
        return make_config({**self.given(), **settings})

    def with_defaults(self, **defaults: Any) -> "Config":
        return make_config({**defaults, **self.given()})


def check_format_version(version: Any, what: str) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise PUbNError(
            f"{what} has format version {version}, and this release reads versions 1 to "
            f"{FORMAT_VERSION}. Upgrade keras_pubn."
        )


def check_searchable(key: str, values: list[Any] | Range) -> None:
    if key in ("prior", "found", "rho"):
        raise PUbNError(
            f"{key} cannot be searched: the validation risk depends on it, so trials would not "
            "be comparable. Give it, or leave it out to have it estimated."
        )
    for value in ends_of(key, values) if isinstance(values, Range) else values:
        validated(Searchable, {key: value}, "search.space")


def ends_of(key: str, span: Range) -> tuple[float, float]:
    """A range's ends, as integers if the setting counts something."""
    if span.min >= span.max or (span.log and span.min <= 0):
        raise PUbNError(f"search.space.{key}: give min < max, and min > 0 with log.")
    field = Training.model_fields.get(key)
    counts = field is not None and field.annotation is int
    return (int(span.min), int(span.max)) if counts else (span.min, span.max)


def validated(model: type[Strict], values: dict[str, Any], where: str) -> Any:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(model, problem) for problem in error.errors())
        raise PUbNError(f"{where}: " + "\n  ".join(problems)) from None


def _explain(model: type[Strict], problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "extra_forbidden":
        known = (model if len(problem["loc"]) == 1 else Search).model_fields
        return f"unknown key {key!r}. {did_you_mean(str(problem['loc'][-1]), known)}"
    if problem["type"] == "string_pattern_mismatch":
        return "Or name your own, as package.module:function."
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key} is {problem['input']!r}: {message}" if key else message


def make_config(values: dict[str, Any], where: str = "config") -> Config:
    return validated(Config, values, where)


def presets() -> dict[str, Path]:
    folder = Path(str(resources.files("keras_pubn") / "presets"))
    return {path.name: path for path in sorted(folder.glob("*.json"))}


def read_config(name: str) -> dict[str, Any]:
    """The values in a config file, or in the bundled preset of that name."""
    path = (
        Path(name) if Path(name).is_file() else presets().get(name.removesuffix(".json") + ".json")
    )
    if path is None:
        raise PUbNError(
            f"There is no config file or preset {name!r}. {did_you_mean(name, presets())}"
        )
    return upgrade.config(read_json(path))
