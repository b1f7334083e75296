"""What the stages of training hand on: the user's job, and the model as far as it is designed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from polylogit.artifact.embedder import AnyEmbedder
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.session import Device
from polylogit.data.column_formats import ColumnFormat
from polylogit.data.source import Source
from polylogit.errors import PolylogitWarning, quoted
from polylogit.fit.settings import FitSettings
from polylogit.rows import Rows
from polylogit.schema.date_field import DateField
from polylogit.schema.labels import Label
from polylogit.schema.picture_field import PictureField
from polylogit.training.by_columns import SegmentColumns
from polylogit.training.chunker import Chunker
from polylogit.training.column_stats import StringStats, TableStats, table_stats
from polylogit.training.constraints import Constraints
from polylogit.training.deduplication import DistinctRows
from polylogit.training.roles import Roles
from polylogit.training.terms.choice import MAX_CLASSES, ChosenTerms
from polylogit.training.trends import time_column
from polylogit.values.table import Table


@dataclass(frozen=True)
class TrainingJob:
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
class ModelSpec:
    """A model that lacks only its weights."""

    metadata: Metadata
    chunker: Chunker
    stats: TableStats
    distinct: DistinctRows  # until the tables are cut up
    formats: Mapping[str, ColumnFormat]
    chosen: ChosenTerms | None = None  # its curves and pairs
    notes: Sequence[str] = ()
    warnings: Sequence[PolylogitWarning] = ()

    @property
    def time(self) -> str | None:
        """The column that orders the rows."""
        return self.chunker.roles.time or time_column(self.metadata.columns)

    def changed(self, **parts: Any) -> "ModelSpec":
        """With other columns or grids, and the encoder for them."""
        metadata = self.metadata.model_copy(update=parts)
        return replace(self, metadata=metadata, chunker=replace(self.chunker, encoder=metadata.encoder()))


# Which terms a model gets where the user names none, and what becomes of the `--time` column.


def default_terms(
    source: Source, roles: Roles, settings: FitSettings, has_bases: bool, tables: Rows[Table]
) -> tuple[str, list[str]]:
    """The terms, and any note for the summary."""
    has_pictures = source.served is not None and source.served.picture is not None
    if not source.first.is_table or has_pictures or settings.is_classical or has_bases:
        return "linear", []
    found = tables.reduce(partial(table_stats, replace(roles, features=[])))
    labels = found.columns[roles.label] if found else None
    if isinstance(labels, StringStats) and labels.distinct > MAX_CLASSES:
        return "linear", [f"The model is linear, since further terms take at most {MAX_CLASSES:,} classes."]
    return "auto", []


def place_time(
    source: Source, roles: Roles, formats: Mapping[str, ColumnFormat], terms: str
) -> tuple[Roles, list[str]]:
    """The roles, with the time among the features if it can have calendar terms, and a note of which."""
    if roles.time is None:
        return roles, []
    time = f"The time column {quoted(roles.time)}"
    if roles.requested and roles.time not in roles.requested:
        return roles, [f"{time} only orders the rows. It is not among the features that were named."]
    if not isinstance(formats[roles.time].field, DateField):
        return roles, [f"{time} only orders the rows. It holds no dates, so it is not in the model."]
    if terms == "linear":
        return roles, [f"{time} only orders the rows. It is not in a linear model."]
    if source.logged and roles.time in (*source.logged.own, *source.logged.extra):
        return roles, [f"{time} only orders the rows, so that the model takes the same requests."]
    features = {*roles.features, roles.time}
    roles = replace(roles, features=[name for name in source.names if name in features])
    return roles, [f"{time} is in the model by its calendar terms alone, such as the weekday."]
