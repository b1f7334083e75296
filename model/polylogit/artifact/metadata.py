"""The JSON in a model file's `metadata_props["polylogit"]`: everything about the model but its weights."""

import json
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, ValidationError

from polylogit.artifact.records import Metrics, Provenance, Settings, Statistics
from polylogit.artifact.sections import AnyEncoder, Coverage, CurveErrors, Drift, Importance, Range
from polylogit.errors import ModelFileError, quoted
from polylogit.schema.decision import Costs, Rule, check_threshold
from polylogit.schema.schema import SavedReadOptions, TrainingFile
from polylogit.transforms.featurizer import Column, Featurizer, featurizer_of
from polylogit.transforms.picture_columns import picture_of_columns
from polylogit.transforms.splines import Spline

KEY = "polylogit"
FORMAT_VERSION = 6  # rises when an older reader would predict wrongly
_RECORDS = {"settings", "metrics", "provenance", "statistics"}


class Metadata(BaseModel):
    """Unknown keys are ignored, so that a file with newer optional sections still opens."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    classes: list[StrictBool] | list[StrictInt] | list[StrictFloat] | list[str] = Field(min_length=2)
    columns: list[Column] = Field(min_length=1)
    grids: list[Spline] | None = None  # curves and pairs, whose terms follow those of the columns
    pretrained: AnyEncoder | None = None  # the encoder of the embedded texts or pictures
    threshold: float | None = None  # of two classes, the second wins at or above this probability
    costs: Costs | None = None  # the class of the largest probability × cost wins. Never with a threshold
    label: str | None = None
    layout: list[str] = []  # every column of the training file, to read other files that have no header
    header_rows: int | None = Field(None, ge=0)  # of the training file: 0 if its columns had no names
    stated: SavedReadOptions = {}
    image_shape: list[int] | None = None  # of each row, if training was on an array of three axes or more
    whole_files: bool | None = None  # true if training was on a folder of texts, with one in each file
    means: list[float] = []  # the training mean of each dense term
    sparse_means: dict[str, list[float]] = {}  # the same of the sparse terms but words, by first column
    deviations: list[float] = []  # the standard deviation of each dense term
    settings: Settings = {}
    metrics: Metrics = {}
    provenance: Provenance = {}
    statistics: Statistics | None = None  # standard errors and tests, for a model without a penalty
    coverage: Coverage | None = None
    certainty: list[float] | None = None  # percentiles of held-out rows' largest probability, for `abstain`
    ranges: dict[str, Range] | None = None  # by column, or by place of a vector
    drift: Drift | None = None
    importance: list[Importance] | None = None  # the largest first
    curve_errors: list[CurveErrors] | None = None  # for each of the grids that is a curve

    def encoder(self) -> Featurizer:
        spans = {name: (each.least, each.greatest) for name, each in (self.ranges or {}).items()}
        picture = picture_of_columns(self.columns, self.image_shape, spans) if self.image_shape else None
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
        return self.costs or self.threshold

    def rule_given(self, threshold: float | None) -> Rule:
        """A caller's threshold overrides the stored rule."""
        if threshold is None:
            return self.rule
        check_threshold(threshold, len(self.classes))
        return threshold

    @property
    def costs_by_class(self) -> dict[str, float] | None:
        return dict(zip(map(str, self.classes), self.costs, strict=True)) if self.costs else None

    @property
    def pair_names(self) -> list[str]:
        """The features of two columns that an explanation may name."""
        return list(dict.fromkeys(grid.name for grid in self.grids or () if len(grid.columns) == 2))

    @property
    def constraint_facts(self) -> list[tuple[str, str]]:
        """For a summary: the name of each kind of constraint that the model has, and what it promises."""
        facts = []
        for sign, title, verb in ((1, "Increasing", "falls"), (-1, "Decreasing", "rises")):
            if names := [column.name for column in self.columns if column.sign == sign]:
                promise = f"the probability of {self.classes[1]} never {verb}"
                facts.append((title, f"{promise} as {' or '.join(names)} rises"))
        return facts

    def to_json(self) -> str:
        """What is None is left out, except within the records: there it is a figure that does not exist."""
        document = self.model_dump(mode="json", exclude_none=True)
        records = self.model_dump(mode="json", include=_RECORDS & document.keys())
        return orjson.dumps(document | records).decode()

    @classmethod
    def parse(cls, text: str | bytes) -> "Metadata":
        """Each part has its type. Whether they fit together is left to `consistency`."""
        document = _document(text)
        for key in document.keys() & cls.model_fields.keys():
            try:
                orjson.dumps(document[key])
            except orjson.JSONEncodeError as error:  # which no reply could show, such as a 65-bit integer
                raise damaged(key, str(error)) from None
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"] == "union_tag_invalid":
                kind = quoted(fault["ctx"]["tag"])
                raise ModelFileError(f"it has an unknown encoder, {kind}. Upgrade polylogit.") from None
            raise damaged(".".join(map(str, fault["loc"])), fault["msg"]) from None


def damaged(place: str, problem: str) -> ModelFileError:
    """`place` is the keys that lead to the part, with dots between them."""
    return ModelFileError(f"its metadata is damaged at {place}: {problem}")


def _document(text: str | bytes) -> dict[str, Any]:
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
