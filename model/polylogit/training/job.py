"""What the stages of training hand on: the user's job, and the model as far as it is specified."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from polylogit.artifact.embedder import AnyEmbedder
from polylogit.artifact.metadata import Metadata
from polylogit.data.column_formats import ColumnFormat
from polylogit.data.formats import Expected
from polylogit.data.labelling import open_labelled
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import Source
from polylogit.errors import Option, PolylogitWarning, quoted
from polylogit.fit.settings import FitSettings
from polylogit.rows import Backend, Rows
from polylogit.schema.date_field import DateField
from polylogit.schema.names import as_list, find_column, split_label
from polylogit.schema.picture_field import PictureField
from polylogit.system.files import REPORT_FILE, check_writable
from polylogit.training.by_columns import SegmentColumns, locate_segments
from polylogit.training.chunker import Chunker
from polylogit.training.column_stats import StringStats, TableStats, table_stats
from polylogit.training.constraints import Constraints, find_constraints
from polylogit.training.deduplication import DistinctRows
from polylogit.training.pretrained import open_encoder, open_picture_encoder
from polylogit.training.roles import Roles, copies_of_labels
from polylogit.training.terms.choice import MAX_CLASSES, ChosenTerms
from polylogit.training.train_options import TrainOptions
from polylogit.training.trends import time_column
from polylogit.values.table import Table


@dataclass(frozen=True)
class TrainingJob:
    """The user's options, and what they come to for this input."""

    options: TrainOptions
    source: Source
    roles: Roles
    settings: FitSettings
    bases: Mapping[str, str]  # by column, the level that has no term
    constraints: Constraints
    by: SegmentColumns
    embedder: AnyEmbedder | None  # for the texts or the pictures
    picture: PictureField | None  # as a picture encoder takes it
    progress: Callable[[str], None]
    notes: Sequence[str] = ()  # for the summary

    def report(self, stage: str, iteration: int, objective: float) -> None:
        """Show an iteration of the solver as progress."""
        self.progress(f"{stage}: iteration {iteration}, J = {objective:.6f}")


@dataclass(frozen=True)
class ModelSpec:
    """A model that lacks only its weights."""

    metadata: Metadata
    chunker: Chunker
    stats: TableStats
    distinct: DistinctRows  # valid until `split_tables`
    formats: Mapping[str, ColumnFormat]
    chosen: ChosenTerms | None = None  # its curves and pairs
    notes: Sequence[str] = ()
    warnings: Sequence[PolylogitWarning] = ()

    @property
    def time(self) -> str | None:
        """The column that orders the rows in time, if any does."""
        return self.chunker.roles.time or time_column(self.metadata.columns)

    def changed(self, **parts: Any) -> "ModelSpec":
        """Return a copy with these parts of the metadata replaced, and a chunker to match."""
        metadata = self.metadata.model_copy(update=parts)
        return replace(
            self, metadata=metadata, chunker=replace(self.chunker, featurizer=metadata.featurizer())
        )


def fit_settings(options: TrainOptions) -> FitSettings:
    """Check and return the options that the solver takes. `default_terms` may later change the terms."""
    values = {field.name: getattr(options, field.name) for field in fields(FitSettings)}
    if options.alpha == "auto":
        values["alpha"] = None
    if options.terms is None:
        values["terms"] = "linear"
    return FitSettings(**values)


def open_job(
    options: TrainOptions,
    settings: FitSettings,
    read_options: ReadOptions,
    backend: Backend,
    progress: Callable[[str], None],
) -> TrainingJob:
    """Open the input, and find the columns that the options name. The rows are read later."""
    label, labels = split_label(options.label, options.labels)
    expected = Expected([label] if label else [])
    source = open_labelled(options.data, read_options, labels, expected, label, backend)
    if options.report is not None:
        check_writable(options.report, inputs=[file.path for file in source.files], kind=REPORT_FILE)
    named = {
        "label": label,
        "weight": options.weight,
        "group": options.group,
        "time": options.time,
        "drop": [*as_list(options.drop), *copies_of_labels(options.data, labels)],
        "numeric": options.numeric,
        "categorical": options.categorical,
        "text": options.text,
    }
    roles = Roles.of(source, named, options.features)
    source, by = locate_segments(options.by, source, labels, options.folds, has_test=options.test is not None)
    bases = {}
    for name, level in (options.base or {}).items():
        bases[find_column(name, source.names, Option("base"))] = str(level)
    constraints = find_constraints(source, roles, options.increasing, options.decreasing)

    embedder: AnyEmbedder | None = None
    picture = None
    if options.encoder is not None:
        progress("fetching the encoder")
        if source.first.examples == "pictures":
            embedder, picture = open_picture_encoder(os.fspath(options.encoder), options.device)
        else:
            embedder = open_encoder(os.fspath(options.encoder), options.device)
    return TrainingJob(options, source, roles, settings, bases, constraints, by, embedder, picture, progress)


def default_terms(
    source: Source, roles: Roles, settings: FitSettings, has_bases: bool, tables: Rows[Table]
) -> tuple[str, list[str]]:
    """Return the terms of a model for which the user named none, and any note for the summary."""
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
    """Add the `--time` column to the features if it can have calendar terms, and note what became of it."""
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
