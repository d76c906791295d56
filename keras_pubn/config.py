"""The config: every setting of a run, checked before TensorFlow loads.

`Config` has all keys, flat, as a JSON file or --set gives them. It is put together from *views*,
each with the keys for one part of the package, so that a function can take only the view that it
needs. docs/reference.md lists the same keys for users.

Notation: P are the labeled positives, bN the labeled (biased) negatives and U the unlabeled rows.
π (`prior`) is the share of the population that is positive, and ρ (`rho`) the share that bN
stands for. σ̂ is a row's probability of being positive or like bN, which PUbN's first step learns.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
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

ColumnType = Literal["number", "category", "boolean", "date", "text"]
VectorNetwork = Literal["mlp", "table"]
ImageNetwork = Literal["shallow", "strokes", "compact", "edges", "edges_dense", "contrastive"]
PaperNetwork = Literal["paper_convnet", "paper_resnet18", "paper_mlp"]
Count = Annotated[int, Field(ge=1)]
Proportion = Annotated[float, Field(gt=0, lt=1)]
Rate = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
ImportPath = Annotated[str, Field(pattern=f"^{IMPORT_PATH}$")]
# In JSON, a class or a label such as 3 is as likely to be typed without quotes as with them.
Name = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float, bool) else v)]


def _as_share_or_range(value: Any) -> Any:
    """Accept a number, or a range as "0.1..0.2" or as a pair."""
    given = value.split("..") if isinstance(value, str) else value
    try:
        ends = [float(end) for end in (given if isinstance(given, list | tuple) else [given])]
    except (TypeError, ValueError):
        ends = []
    is_share = len(ends) == 1 and 0 < ends[0] < 1
    if not is_share and not (len(ends) == 2 and 0 <= ends[0] < ends[1] <= 1):
        raise ValueError("give a share above 0 and below 1, such as 0.2, or a range: 0.1..0.3")
    return ends[0] if is_share else ends


ShareOrRange = Annotated[float | list[float], BeforeValidator(_as_share_or_range)]


def ends_of_range(value: float | list[float]) -> tuple[float, float]:
    """Return the low and high end of a `ShareOrRange`. A single share is both."""
    return (value[0], value[1]) if isinstance(value, list) else (value, value)


def _as_paths(paths: Any) -> list[Any]:
    many = paths if isinstance(paths, list | tuple) else [paths] if paths else []
    return [str(path) if isinstance(path, Path) else path for path in many]


# One path or several. One is stored as itself.
Paths = Annotated[
    list[str],
    BeforeValidator(_as_paths),
    PlainSerializer(lambda paths: paths[0] if len(paths) == 1 else paths or None),
]
Names = Annotated[list[Name], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]


class StrictModel(BaseModel):
    """An immutable model that refuses unknown keys, values of another type, and NaN."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


View = TypeVar("View", bound=StrictModel)


class Reading(StrictModel):
    """How to read a table. Whatever is None is detected from the file.

    Attributes:
        delimiter: the character between cells.
        decimal: the decimal mark.
        date_order: the order of day, month and year in a date such as 01/02/03.
        encoding: the text encoding, such as cp1250.
        header_row: the number of the row with the column names, from 1.
        sheet: the name of a workbook's sheet.
        quoting: "none" if a quote is a character like any other.
    """

    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    encoding: str | None = None
    header_row: Count | None = None
    sheet: Name | None = None
    quoting: Literal["double", "none"] | None = None


class LabelSpellings(StrictModel):
    """How the label column is written, besides the usual spellings such as yes and no.

    Attributes:
        positive_label, negative_label, unlabeled_label: the values that mean each label.
    """

    positive_label: Names = []
    negative_label: Names = []
    unlabeled_label: Names = []


class DataConfig(Reading, LabelSpellings):
    """Where the rows come from, and what their columns mean.

    Attributes:
        input: partly labeled tables, folders or .npz files.
        positives, unlabeled_data, negatives: files or folders whose rows all have that label.
        label, id: the columns with each row's label and with its name.
        ignore: columns that the model must not read.
        types: the types of columns, in place of those that are inferred.
        sampling: "pooled" if all rows together are a sample of the population, and "separate" if
            U alone is. By default one table is pooled, and separate files are separate.
        labeled_by: the labeling mechanism, which is otherwise inferred. Positives were "found",
            or else chosen rows were "checked", or "random" ones, and marked either way.
        group: a column such as a customer. Rows with one value stay in one fold.
        time: a column of times. Quality is then measured on the latest rows.
        asked: a column that is filled where a row was labeled because a model ranked it high.
        value: a column with what a row is worth if it is positive.
        cost: the cost of checking one row, in the unit of `value`.
        by: a column for each of whose categories the positives are counted.
        dataset: a fully labeled public data set to sample P, bN and U from, as in the paper.
        data_dir: where to look for it before downloading.
        positive_classes: its classes that are positive.
        negative_weights: each of its classes' share of bN.
        positive_count, negative_count, unlabeled_count: the sizes of P, bN and U for training.
        cut: how many of its shuffled training rows feed training. The rest are for validation
            and holdout.
        test_on: "holdout" to measure without touching its test set.
        log_test_error: whether TensorBoard shows the test error of each epoch.
    """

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
    negative_weights: dict[str, NonNegative] = {}
    positive_count: Annotated[int, Field(ge=5)] = 500
    negative_count: Annotated[int, Field(ge=5)] = 500
    unlabeled_count: Annotated[int, Field(ge=5)] = 6000
    cut: Count | None = None
    test_on: Literal["test", "holdout"] = "test"
    log_test_error: bool = False

    def side_columns(self) -> dict[str, str]:
        """Return the columns that describe a row and are no feature of it, by their flag."""
        named = {"--group": self.group, "--time": self.time, "--asked": self.asked}
        return {flag: name for flag, name in named.items() if name}

    def paths(self) -> list[Path]:
        """Return all of the user's files and folders."""
        named = (self.input, self.positives, self.negatives, self.unlabeled_data)
        return [Path(name).expanduser() for names in named for name in names]


class FeatureConfig(StrictModel):
    """How images and texts become features.

    Attributes:
        encoder: the Hugging Face name or the folder of a pretrained model.
        image_size: the side in pixels that images are scaled to.
    """

    encoder: str | None = None
    image_size: Annotated[int, Field(ge=8, le=518)] | None = None


class DeviceConfig(StrictModel):
    """The devices, memory and checkpoints of a training.

    Attributes:
        strategy: the `tf.distribute` strategy.
        precision: Keras's dtype policy.
        xla: whether to compile the training step with XLA.
        memory_mb: features larger than this are kept on disk.
        checkpoint_seconds: the least time between two checkpoints within a step.
    """

    strategy: Literal["auto", "one", "mirrored", "multi_worker"] = "auto"
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    xla: bool = False
    memory_mb: Annotated[int, Field(ge=0)] = 128
    checkpoint_seconds: NonNegative = 10.0


class NetworkConfig(StrictModel):
    """The hyperparameters of a network and its risk. A recipe replaces most of these defaults.

    Attributes:
        tau: PUbN's τ. It sets η so that about τ(1 − π − ρ) of U has σ̂ ≤ η.
        eta: η itself, in place of `tau`. Rows of U with σ̂ ≤ η serve as negatives.
        gamma: nnPNU's weight on bN.
        loss: the loss of one row.
        beta: how far below zero the risk on negatives may go before its gradient is reversed.
        reversal_rate: the relative size of a reversed gradient step.
        network: the architecture, or the import path of a function that builds one.
        width: the size of its layers, except in the paper's networks.
        augmentation: how batches are randomly changed. All but "dropout" are for images.
        dropout: the rate of that "dropout".
        sparsity: the strength of the group lasso on the inputs of "table" and "mlp".
        optimizer, weight_decay: the decay is decoupled, except in "amsgrad".
        schedule: of the learning rate.
        learning_rate, sigma_learning_rate: of the classifier, and of the first step.
        epochs, steps_per_epoch: of each step of a method. Validation follows every epoch.
        positive_batch, negative_batch, unlabeled_batch: the rows of P, bN and U in a batch.
        skip_zero_weights: whether the second step leaves out the rows of U with σ̂ > η.
        warm_start: whether each step starts from the weights of the one before.
        guided: whether the network learns from weighted pseudo-labels, and not from the risk.
        refine_rounds: the rounds of self-training after the method's last step.
        refine_share: the share of U that gets a pseudo-label in the first round.
        refine_growth: the factor by which the rest of U shrinks in each further round.
        mixup: the α of mixup on raw images during self-training, or 0 for none.
    """

    tau: Rate = 0.7
    eta: Annotated[float, Field(ge=ETA_FLOOR, le=1)] | None = None
    gamma: Annotated[float, Field(ge=0, le=1)] = 0.5
    loss: LossName = "logistic"
    beta: NonNegative = 0.0
    reversal_rate: NonNegative = 1.0

    network: Literal[VectorNetwork, ImageNetwork, PaperNetwork] | ImportPath = "mlp"
    width: Count = 64
    augmentation: Literal["auto", "none", "dropout", "photo", "warp", "bend", "shift"] = "none"
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    sparsity: NonNegative = 0.0
    optimizer: Literal["adamw", "amsgrad", "muon"] = "adamw"
    schedule: Literal["cosine", "constant", "steps"] = "cosine"
    learning_rate: Rate = 3e-3
    sigma_learning_rate: Rate = 3e-3
    weight_decay: NonNegative = 0.05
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
    mixup: NonNegative = 0.0


class TreeAndLinearConfig(StrictModel):
    """The hyperparameters of trees and linear models, as multiples of their defaults.

    Attributes:
        leaf_scale: of the least number of rows in a leaf.
        penalty_scale: of the linear model's penalty.
    """

    leaf_scale: Rate = 1.0
    penalty_scale: Rate = 1.0


class Searchable(NetworkConfig, TreeAndLinearConfig):
    """The keys that a search may vary."""


# What only PUbN's own two steps read, and a network on pseudo-labels does not.
RISK_KEYS = {"tau", "eta", "beta", "reversal_rate", "sigma_learning_rate"}
# What a recipe fills in where the user has left it open.
RECIPE_KEYS = {*NetworkConfig.model_fields, "folds", "calibrate", "baselines"}


class Range(StrictModel):
    """The values from `min` to `max` for a search to try, perhaps on a `log` scale."""

    min: float
    max: float
    log: bool = False


class SearchConfig(StrictModel):
    """A hyperparameter search.

    Attributes:
        tuner: keras-tuner's algorithm.
        max_trials: by default the whole grid, or 20 for "random" and "bayesian".
        space: a list of values or a `Range` for each key to vary.
    """

    tuner: Literal["grid", "random", "bayesian", "hyperband"] = "grid"
    max_trials: Count | None = None
    space: dict[str, Annotated[list[Any], Field(min_length=1)] | Range] = {}


class Config(DataConfig, FeatureConfig, NetworkConfig, TreeAndLinearConfig, DeviceConfig):
    """All keys of a run: those of the views, and the following.

    Attributes:
        format_version: of the config itself.
        out: the run folder.
        seed: every random choice follows from it.
        method: the name or the import path of a risk. In Python it may be a `Risk`.
        recipe: whose settings fill in the keys that are not given: ours or the paper's.
        learner: the kind of model, or "auto" for an ensemble of those that suit the data.
        answers: a review's record of decisions, to train with.
        recall, stop: the target and the stop rule of the run's review. By default they are
            those of the review so far, or else 0.95 and "strict".
        prior: the class prior π, or a range for it. It is estimated if None.
        found: in place of `prior`, the label frequency: the share of all positives that are in P.
        rho: ρ. It is estimated if None.
        folds: the number of folds for cross-fitting, each with a network of its own.
        common_holdout: whether all folds hold out the same rows.
        calibrate: whether to calibrate the probabilities.
        threshold: a probability, or a rule that picks one: "f1", "precision=0.9", "recall=0.9".
        baselines: whether to compare the model with two ordinary classifiers.
        paper: each method's settings under the paper's recipe.
        search: the search of `pubn tune`.
    """

    format_version: int = upgrade.FORMAT_VERSION
    out: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    method: str = "pubn"
    recipe: Literal["default", "paper"] = "default"
    learner: Literal["auto", "network", "trees", "linear"] = "auto"
    answers: str | None = None
    recall: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: Literal["strict", "early"] | None = None
    prior: ShareOrRange | None = None
    found: ShareOrRange | None = None
    rho: Annotated[float, Field(ge=0, lt=1)] | None = None

    folds: Annotated[int, Field(ge=1, le=10)] | None = None
    common_holdout: bool = False
    calibrate: bool = True
    threshold: Proportion | str = 0.5
    baselines: bool = True

    paper: dict[str, dict[str, Any]] = {}
    search: SearchConfig | None = None

    @model_validator(mode="before")
    @classmethod
    def _named_risk(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Replace a `Risk` by its name. Its π and ρ count as given, if it has them."""
        if not isinstance(risk := values.get("method"), Risk):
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
        upgrade.check_format_version(self.format_version, "This config")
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
            validated(NetworkConfig, settings, f"paper.{method}")
        for key, values in (self.search.space if self.search else {}).items():
            check_searchable(key, values)
        return self

    def view(self, kind: type[View]) -> View:
        """Return only the keys of one view, such as `NetworkConfig`."""
        return kind.model_construct(**{key: getattr(self, key) for key in kind.model_fields})

    def given(self) -> dict[str, Any]:
        """Return the keys that were set, and not those that have their defaults."""
        return self.model_dump(exclude_unset=True)

    def replace(self, **settings: Any) -> "Config":
        """Return a checked copy with these keys set."""
        return make_config({**self.given(), **settings})

    def with_defaults(self, **defaults: Any) -> "Config":
        """Return a checked copy with these keys set, except those that are given already."""
        return make_config({**defaults, **self.given()})


def check_searchable(key: str, values: list[Any] | Range) -> None:
    """Refuse a key that a search cannot vary, or values that the key cannot have."""
    if key in ("prior", "found", "rho"):
        raise PUbNError(
            f"{key} cannot be searched: the validation risk depends on it, so trials would not "
            "be comparable. Give it, or leave it out to have it estimated."
        )
    for value in ends_of(key, values) if isinstance(values, Range) else values:
        validated(Searchable, {key: value}, "search.space")


def ends_of(key: str, span: Range) -> tuple[float, float]:
    """Return the ends of a search's range, as integers if the setting counts something."""
    if span.min >= span.max or (span.log and span.min <= 0):
        raise PUbNError(f"search.space.{key}: give min < max, and min > 0 with log.")
    field = NetworkConfig.model_fields.get(key)
    counts = field is not None and field.annotation is int
    return (int(span.min), int(span.max)) if counts else (span.min, span.max)


def validated(model: type[StrictModel], values: dict[str, Any], where: str) -> Any:
    """Build `model` from `values`, or raise a `PUbNError` that starts with `where`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(model, problem) for problem in error.errors())
        raise PUbNError(f"{where}: " + "\n  ".join(problems)) from None


def _explain(model: type[StrictModel], problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "extra_forbidden":
        known = (model if len(problem["loc"]) == 1 else SearchConfig).model_fields
        return f"unknown key {key!r}. {did_you_mean(str(problem['loc'][-1]), known)}"
    if problem["type"] == "string_pattern_mismatch":
        return "Or name your own, as package.module:function."
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key} is {problem['input']!r}: {message}" if key else message


def make_config(values: dict[str, Any], where: str = "config") -> Config:
    """Check `values`, and return their config. An error's message starts with `where`."""
    # scikit-learn's parameter grids often hold NumPy's numbers.
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
    return validated(Config, plain, where)


def presets() -> dict[str, Path]:
    """Return the bundled config files by their names, such as "digits.json"."""
    return {path.name: path for path in sorted(Path(__file__).parent.glob("presets/*.json"))}


def read_config(name: str) -> dict[str, Any]:
    """Return the values in a config file, or in the preset of that name, in today's format."""
    preset = presets().get(name.removesuffix(".json") + ".json")
    path = Path(name) if Path(name).is_file() else preset
    if path is None:
        hint = did_you_mean(name, presets())
        raise PUbNError(f"There is no config file or preset {name!r}. {hint}")
    return upgrade.config(read_json(path))


def without_recipe_defaults(values: dict[str, Any]) -> dict[str, Any]:
    """Open the recipe's keys again in the config of a review that no recipe has filled in."""
    defaults = {key: Config.model_fields[key].default for key in RECIPE_KEYS}
    return {key: value for key, value in values.items() if (key, value) not in defaults.items()}
