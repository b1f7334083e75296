"""What the stages of training hand on: the user's job, and the model as far as it is designed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from polylogit.artifact.embedder import AnyEmbedder
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.session import Device
from polylogit.data.column_formats import ColumnFormat
from polylogit.data.source import Source
from polylogit.errors import PolylogitWarning
from polylogit.fit.settings import FitSettings
from polylogit.schema.labels import Label
from polylogit.schema.picture_field import PictureField
from polylogit.training.constraints import Constraints
from polylogit.training.distinct import Distinct
from polylogit.training.encoding import Encoding
from polylogit.training.roles import Roles
from polylogit.training.segments import SegmentColumns
from polylogit.training.survey import Survey
from polylogit.training.terms.choice import Chosen
from polylogit.training.trends import time_column


@dataclass(frozen=True)
class Job:
    """What the user asked for."""

    source: Source
    roles: Roles
    settings: FitSettings
    has_default_terms: bool  # if so, `settle` chooses them
    bases: Mapping[str, str]  # by column, the level that has no term
    constraints: Constraints
    reference: Label | None
    positive: Label | None
    cost: Mapping[Any, float] | None  # by class
    embedder: AnyEmbedder | None  # for the texts or the pictures
    picture: PictureField | None  # as a picture encoder takes it
    device: Device
    progress: Callable[[str], None]
    by: SegmentColumns
    notes: Sequence[str] = ()  # for the summary

    def report(self, stage: str, iteration: int, objective: float) -> None:
        self.progress(f"{stage}: iteration {iteration}, J = {objective:.6f}")


@dataclass(frozen=True)
class Design:
    """A model that lacks only its weights."""

    metadata: Metadata
    encoding: Encoding
    survey: Survey
    distinct: Distinct  # until the tables are cut up
    formats: Mapping[str, ColumnFormat]
    chosen: Chosen | None = None  # its curves and pairs
    notes: Sequence[str] = ()
    warnings: Sequence[PolylogitWarning] = ()

    @property
    def time(self) -> str | None:
        """The column that orders the rows."""
        return self.encoding.roles.time or time_column(self.metadata.columns)

    def changed(self, **parts: Any) -> "Design":
        """With other columns or grids, and the encoder for them."""
        metadata = self.metadata.model_copy(update=parts)
        return replace(self, metadata=metadata, encoding=replace(self.encoding, encoder=metadata.encoder()))
