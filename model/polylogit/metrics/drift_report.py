"""The verdict on drift, as `evaluate --json` and the service give it."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict  # pydantic needs this one below Python 3.12

from polylogit.schema.labels import Label

Score = Annotated[float, Field(description="The population stability index; 0 is no change.")]
Drifted = Annotated[bool, Field(description="Whether the score is 0.1 or more, and beyond chance.")]


class Shares(TypedDict):
    training: float
    observed: float


class ClassShares(Shares):
    label: Label


class FeatureDrift(TypedDict):
    name: str
    score: Score
    drifted: Drifted
    missing: Shares
    unseen: Shares


class PredictionDrift(TypedDict):
    score: Score
    drifted: Drifted
    classes: list[ClassShares]


class DriftReport(TypedDict):
    rows: int
    enough_rows: bool
    drifted: bool  # whether any feature has drifted, or the predictions have
    features: list[FeatureDrift]
    predictions: PredictionDrift
