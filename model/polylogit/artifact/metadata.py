"""The JSON in a model file's `metadata_props["polylogit"]`: everything about the model but its weights."""

import json
from contextlib import suppress
from typing import Annotated, Any

import orjson
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    StrictBool,
    StrictFloat,
    StrictInt,
    ValidationError,
)
from pydantic_core import ErrorDetails

from polylogit.artifact.sections import (
    AnyEncoder,
    BoundedFloat,
    ClassCosts,
    Coverage,
    CurveErrors,
    Drift,
    Importance,
    NonNegativeFloat,
    Probability,
    ValueRange,
)
from polylogit.artifact.training_info import Provenance, Statistics, TrainingMetrics, TrainingSettings
from polylogit.errors import ModelFileError, quoted
from polylogit.schema.decision import Rule, check_threshold
from polylogit.schema.schema import SavedReadOptions, TrainingFile
from polylogit.transforms.featurizer import Column, Featurizer, featurizer_of
from polylogit.transforms.picture_columns import picture_of_columns
from polylogit.transforms.splines import Spline

KEY = "polylogit"
FORMAT_VERSION = 6  # rises when an older reader would predict wrongly
_TRAINING_INFO_KEYS = {"settings", "metrics", "provenance", "statistics"}

_FloatLabel = Annotated[StrictFloat, Field(allow_inf_nan=False)]
_Percentiles = Annotated[list[Probability], Field(min_length=101, max_length=101)]


class Metadata(BaseModel):
    """A model's metadata. Unknown keys are ignored, so that a file with newer sections still opens."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    classes: list[StrictBool] | list[StrictInt] | list[_FloatLabel] | list[str] = Field(min_length=2)
    columns: list[Column] = Field(min_length=1)
    grids: list[Spline] | None = None  # curves and pairs, whose terms follow those of the columns
    pretrained: AnyEncoder | None = None  # the encoder of the embedded texts or pictures
    threshold: Probability | None = None  # of two classes, the second wins at or above this probability
    costs: ClassCosts | None = None  # the largest probability × cost wins. Never with a threshold
    label: str | None = None
    layout: list[str] = []  # every column of the training file, to read other files that have no header
    header_rows: int | None = Field(None, ge=0)  # of the training file: 0 if its columns had no names
    stated: SavedReadOptions = {}
    image_shape: list[PositiveInt] | None = None  # of each row, if training's array had three axes or more
    whole_files: bool | None = None  # true if training was on a folder of texts, with one in each file
    means: list[BoundedFloat] = []  # the training mean of each dense term
    sparse_means: dict[str, list[BoundedFloat]] = {}  # the same of sparse terms but words, by first column
    deviations: list[NonNegativeFloat] = []  # the standard deviation of each dense term
    settings: TrainingSettings = {}
    metrics: TrainingMetrics = {}
    provenance: Provenance = {}
    statistics: Statistics | None = None  # standard errors and tests, for a model without a penalty
    coverage: Coverage | None = None
    certainty: _Percentiles | None = None  # of held-out rows' confidence, for `abstain`
    ranges: dict[str, ValueRange] | None = None  # by column, or by element of a vector
    drift: Drift | None = None
    importance: list[Importance] | None = None  # the largest first
    curve_errors: list[CurveErrors] | None = None  # for each of the `grids` that is a curve

    def featurizer(self) -> Featurizer:
        """Build the transforms that turn this model's input columns into terms."""
        spans = {
            name: (value_range.least, value_range.greatest)
            for name, value_range in (self.ranges or {}).items()
        }
        picture = None
        if self.image_shape:
            picture = picture_of_columns(self.columns, self.image_shape, spans)
        training = TrainingFile(
            self.layout,
            self.label,
            self.header_rows,
            self.stated,
            self.classes,
            picture,
            bool(self.whole_files),
        )
        return featurizer_of(self.columns, training, self.grids or (), spans)

    @property
    def rule(self) -> Rule:
        """The stored rule that turns probabilities into a label: costs, a threshold or neither."""
        return self.costs or self.threshold

    def rule_given(self, threshold: float | None) -> Rule:
        """Return the rule to apply. A caller's threshold overrides the stored one."""
        if threshold is None:
            return self.rule
        check_threshold(threshold, len(self.classes))
        return threshold

    @property
    def costs_by_class(self) -> dict[str, float] | None:
        if not self.costs:
            return None
        return {str(label): cost for label, cost in zip(self.classes, self.costs, strict=True)}

    @property
    def pair_names(self) -> list[str]:
        """The features of two columns that an explanation may name."""
        names = [spline.name for spline in self.grids or () if len(spline.columns) == 2]
        return list(dict.fromkeys(names))

    @property
    def constraint_facts(self) -> list[tuple[str, str]]:
        """A title and a description for each kind of monotone constraint that the model has."""
        facts = []
        for sign, title, verb in ((1, "Increasing", "falls"), (-1, "Decreasing", "rises")):
            names = [column.name for column in self.columns if column.sign == sign]
            if names:
                promise = f"the probability of {self.classes[1]} never {verb}"
                facts.append((title, f"{promise} as {' or '.join(names)} rises"))
        return facts

    def to_json(self) -> str:
        """Serialise, leaving out None except in the training info, where it is an undefined metric."""
        document = self.model_dump(mode="json", exclude_none=True)
        training_info = self.model_dump(mode="json", include=_TRAINING_INFO_KEYS & document.keys())
        return orjson.dumps(document | training_info).decode()

    @classmethod
    def parse(cls, text: str | bytes) -> "Metadata":
        """Parse and validate each field. `consistency.check` checks that the fields fit together."""
        document = _load_json(text)
        for key in document.keys() & cls.model_fields.keys():
            try:
                orjson.dumps(document[key])
            except orjson.JSONEncodeError as error:  # which no reply could show, such as a 65-bit integer
                raise damaged(key, str(error)) from None
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise _as_model_file_error(error, document) from None


def damaged(key: str, problem: str) -> ModelFileError:
    """Return the error for a faulty value, whose `key` is a dotted path such as `columns.0.fill`."""
    return ModelFileError(f"its metadata is damaged at {key}: {problem}")


def _as_model_file_error(error: ValidationError, document: dict[str, Any]) -> ModelFileError:
    # A union reports an error for each of its members. The member of the right type has the useful one.
    fault = min(error.errors(), key=lambda fault: fault["type"].endswith("_type"))
    if fault["type"] == "union_tag_invalid":
        kind = quoted(fault["ctx"]["tag"])
        return ModelFileError(f"it has an unknown encoder, {kind}. Upgrade polylogit.")
    problem = fault["msg"]
    if isinstance(fault["input"], int | float):
        problem += f", got {fault['input']}"
    return damaged(_key_path(fault, document), problem)


def _key_path(fault: ErrorDetails, document: dict[str, Any]) -> str:
    """Return the path of the faulty value, without the names that pydantic adds for members of unions."""
    path = []
    value: Any = document
    for key in fault["loc"]:
        with suppress(LookupError, TypeError):
            value = value[key]
            path.append(key)
    if fault["type"] == "missing":
        path.append(fault["loc"][-1])
    return ".".join(map(str, path))


def _load_json(text: str | bytes) -> dict[str, Any]:
    """Parse the JSON, and refuse a format that is newer than this release."""
    try:
        document: dict[str, Any] = json.loads(text)
        version = document["format_version"]
        is_newer = version > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ModelFileError("its metadata is damaged: expected JSON with a format_version") from None
    if is_newer:
        raise ModelFileError(
            f"its format_version is {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade polylogit."
        )
    return document
