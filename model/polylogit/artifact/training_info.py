"""What a model file records about its training. Each type is also the JSON that users are shown.

A key may be absent: `to_onnx` knows less than `train` does, and another trainer's file has none of these.
A metric that cannot be computed is null.
"""

from collections.abc import Iterable
from typing import Literal, NotRequired

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict  # pydantic needs this one below Python 3.12

from polylogit.artifact.sections import BoundedFloat, NonNegativeFloat
from polylogit.errors import Excerpt, PolylogitWarning, with_flags
from polylogit.schema.labels import Classes, Label

# Keys that a later release adds are kept, so that they are still shown.
_keeps_extra_keys = with_config(ConfigDict(extra="allow"))


@_keeps_extra_keys
class TrainingSettings(TypedDict, total=False):
    """The options of training."""

    alpha: float | Literal["auto"] | None
    l1_ratio: float
    intercept: bool
    standardize: bool
    solver: str
    class_weight: str | None
    folds: int | None
    seed: int
    threshold: float | None
    terms: str  # left out for a linear model
    positive: Label
    reference: Label | None
    base: dict[str, str]  # by column, the level with no term
    columns: dict[str, list[str]]  # by option, the columns that it named


@_keeps_extra_keys
class SetMetrics(TypedDict):
    """How well the prediction sets of one `coverage` did."""

    coverage: float
    covered: float  # the share of the rows whose set holds their label
    mean_size: float
    covered_by_class: dict[str, float]  # of the classes that have rows


SegmentKind = Literal["value", "range", "period", "missing", "pooled"]


class Segment(TypedDict):
    """How well a model did on the rows that share a value of one column."""

    column: str
    value: str
    kind: SegmentKind
    bounds: list[float | None] | None  # of a range: above the first, and up to the second
    rows: int
    accuracy: float
    log_loss: float | None
    auc: NotRequired[float | None]  # with two classes
    predicted: NotRequired[float | None]  # the mean probability of the second class
    observed: NotRequired[float | None]  # the share of the rows that are of the second class
    intervals: NotRequired[dict[str, list[float] | None]]  # 95%, by the metric's name


@_keeps_extra_keys
class EvaluationMetrics(TypedDict):
    """How well a model did on some rows."""

    rows: int
    accuracy: float | None
    log_loss: float | None
    brier_score: NotRequired[float | None]
    calibration_error: NotRequired[float | None]
    majority_accuracy: NotRequired[float | None]  # of always answering the commonest class
    majority_log_loss: NotRequired[float | None]
    cost: NotRequired[float | None]  # the mean for a row. With no costs, it is the share of wrong answers
    auc: NotRequired[float | None]  # with two classes
    precision: NotRequired[float | None]  # of the second of two classes
    recall: NotRequired[float | None]
    first_precision: NotRequired[float | None]  # of the first of two classes
    first_recall: NotRequired[float | None]
    first_share: NotRequired[float | None]  # the share of the rows that are of the first class
    sets: NotRequired[SetMetrics | None]  # of rows that had no part in the cut-offs
    unlabelled_rows: NotRequired[int]
    unknown_labels: NotRequired[dict[str, int]]
    segments: NotRequired[list[Segment]]  # with `by`. They are shown, but no model file keeps them


class AlphaScore(TypedDict):
    """The validation loss at one value of the penalty."""

    alpha: NonNegativeFloat
    log_loss: float | None


@_keeps_extra_keys
class TrainingMetrics(TypedDict, total=False):
    """The metrics and diagnostics of a training run, as `polylogit train --json` prints them."""

    rows: int
    classes: Classes
    alpha: float
    objective: float | None
    log_likelihood: float | None
    converged: bool
    iterations: int
    validation: EvaluationMetrics | None
    validated_on: str
    latest: EvaluationMetrics  # where rows have a time and `validation` holds them out at random
    time_column: str  # the column that ordered the rows for `validation` or `latest`
    test: EvaluationMetrics | None
    alpha_path: list[AlphaScore]
    objective_history: list[BoundedFloat]
    unlabelled_rows: int
    warnings: list[str]  # as the commands print them, without the values of single rows
    warning_codes: list[str]  # one for each warning
    notes: list[str]  # on the terms and the time


def record_warnings(metrics: TrainingMetrics, warnings: Iterable[PolylogitWarning]) -> None:
    """Append warnings to `metrics`. Values quoted from single rows are left out of the model file."""
    messages = metrics.setdefault("warnings", [])
    codes = metrics.setdefault("warning_codes", [])
    for warning in warnings:
        parts = ["[cells]" if isinstance(part, Excerpt) else part for part in warning.parts]
        messages.append(with_flags(parts))
        codes.append(warning.code)


class DataFile(TypedDict):
    name: str
    sha256: str


@_keeps_extra_keys
class Provenance(TypedDict, total=False):
    """The trainer's version, and its data files' SHA-256."""

    polylogit: str
    data: list[DataFile]
    reading: dict[str, bool | int | str | None]  # the options for files that were given


@_keeps_extra_keys
class ModelTests(TypedDict):
    """Goodness of fit of an unpenalised model, against the model with no terms."""

    observations: float
    parameters: int
    log_likelihood: float
    null_log_likelihood: float
    lr_statistic: float
    lr_df: int
    lr_p_value: float | None
    mcfadden_r2: float
    aic: float
    bic: float


@_keeps_extra_keys
class Statistics(TypedDict):
    """Inference for an unpenalised fit with D terms and K classes. Weights count as frequencies."""

    estimates: list[list[float]]  # [1 + D, K]: the intercept, then each term; every row sums to 0
    # [1 + D, K, K]: of class k less class l; at [k, k], of class k less the mean
    std_errors: list[list[list[float | None]]]
    notes: list[str | None]  # [1 + D]: why a term has nulls
    marginal_effects: list[list[float | None]]  # [D, K]: the mean of ∂p/∂x over the rows
    marginal_effect_errors: list[list[float | None]]
    model: ModelTests
