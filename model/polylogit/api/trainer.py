"""`train`: it checks its options, and runs the stages of training in order."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polylogit.api.model import Model
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.session import check_device
from polylogit.artifact.training_info import DataFile, Provenance, record_warnings
from polylogit.data.declared_options import function_of
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import Source, digest_of_digests
from polylogit.errors import Option, PolylogitError, refuse_unknown_options, warn
from polylogit.fit.fitting import Fit
from polylogit.fit.settings import python_scalar
from polylogit.metrics.classification import ScoredRows
from polylogit.rows import Backend
from polylogit.rows.backends import open_backend
from polylogit.runtime.predictor import Predictor
from polylogit.schema.names import split_label
from polylogit.scoring.labelled_rows import LabelledRows
from polylogit.training import stages
from polylogit.training.bands import curve_errors
from polylogit.training.by_columns import validation_segments, with_segments
from polylogit.training.fit_warnings import fit_warnings
from polylogit.training.held_out import HeldOutStats
from polylogit.training.job import ModelSpec, TrainingJob, fit_settings, open_job
from polylogit.training.latest import LatestScores, score_latest
from polylogit.training.train_options import TrainOptions

MAX_LISTED_FILES = 1000  # in a model file. A month's prediction log may be a million objects


@function_of(TrainOptions)
def train(data: Any, label: Any = None, **keywords: Any) -> Model:
    """Train a model on labelled rows, as the command `polylogit train` does.

    It works out what each column holds, chooses the terms and the penalty by validation, and fits the model
    to all the rows. A column is given by its name, or by its position from 1. Mistakes raise
    `PolylogitError`, and doubts about the data or the model are issued as `PolylogitWarning`.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    Model
        The trained model. Its `metrics` say how well it did, and `save` writes its file.
    """
    refuse_unknown_options("train", keywords, list(inspect.signature(train).parameters))
    options = TrainOptions(data, label, **keywords)
    settings = fit_settings(options)
    read_options = ReadOptions.of(options)
    _check_labels(options, read_options)
    check_device(options.device)

    progress = options.progress or _ignore_progress
    progress("reading")
    with open_backend(options.memory_limit, options.scheduler) as backend:
        job = open_job(options, settings, read_options, backend, progress)
        return _run(job, backend, _provenance(job.source, backend, _reading_keywords(keywords)))


def _run(job: TrainingJob, backend: Backend, provenance: Provenance) -> Model:
    tables, formats = stages.read(job, backend)
    job = stages.resolve_defaults(job, tables, formats)
    tables, formats = stages.decode(job, tables, formats)
    spec = stages.specify(job, tables, formats, provenance)
    spec = stages.choose_texts(job, tables, spec)
    spec = stages.segment(job, tables, spec)
    test_rows = _open_test(job, spec, backend)  # before the fit, so that a fault in them shows early
    tables, spec = stages.split_tables(job, tables, spec)
    tables, spec = stages.embed(job, tables, spec)
    spec = stages.choose_terms(job, tables, spec)
    profile = stages.profile(job, tables, spec)
    chunks = stages.encode(job, tables, spec)
    fit = stages.fit(job, chunks, spec)
    latest = score_latest(job, chunks, spec, fit)

    job.progress("exporting")
    metadata = stages.describe(job, spec, profile, fit, latest)
    metadata = metadata.model_copy(update={"curve_errors": curve_errors(chunks, spec, fit, job.settings)})
    tested = None
    if test_rows is not None:
        job.progress("testing")
        tested = _score_test(test_rows, stages.build(job, metadata, profile, fit))
        metadata.metrics["test"] = test_rows.to_metrics(tested.quality, metadata.costs)
    _give_warnings(metadata, profile, fit, tested, latest)
    predictor = stages.build(job, metadata, profile, fit)

    segments = validation_segments(spec.chunker.segmenters, fit)
    if job.options.report is not None:
        from polylogit.training.reporting import report_training  # with Matplotlib, which loads slowly

        job.progress("writing the report")
        report_training(job.options.report, predictor, fit, chunks, tested, latest, segments)
    return Model(predictor, with_segments(predictor.metadata.metrics, segments, tested))


def _reading_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options for reading files that were given, as values that a model file can store."""
    names = ReadOptions.flags()
    return {
        name: python_scalar(value) for name, value in keywords.items() if name in names and value is not None
    }


def _check_labels(options: TrainOptions, read_options: ReadOptions) -> None:
    _, labels = split_label(options.label, options.labels)
    if options.test is None and options.test_labels is not None:
        raise PolylogitError(
            Option("test_labels"),
            " needs ",
            Option("test"),
            ", the rows that they belong to.",
            code="missing_option",
        )
    read_options.check_join(has_labels=labels is not None or options.test_labels is not None)


def _ignore_progress(stage: str) -> None:
    pass


def _open_test(job: TrainingJob, spec: ModelSpec, backend: Backend) -> LabelledRows | None:
    if job.options.test is None:
        return None
    return LabelledRows(
        spec.chunker.featurizer.schema,
        spec.metadata.classes,
        job.options.test,
        job.source.options,
        labels=job.options.test_labels,
        backend=backend,
        by=job.by.tested,
        optional=job.by.optional,
        progress=job.progress,
    )


def _score_test(rows: LabelledRows, predictor: Predictor) -> ScoredRows:
    found = rows.assess(predictor)
    return ScoredRows("Test", rows.origin, found.quality, found.segments)


def _give_warnings(
    metadata: Metadata,
    profile: stages.InputProfile,
    fit: Fit[HeldOutStats],
    tested: ScoredRows | None,
    latest: LatestScores | None,
) -> None:
    """Issue all the warnings. Those about the model's quality arise here, and are added to `metadata`."""
    qualities = [each.quality for each in (fit.held_out, tested) if each]
    quality_warnings = fit_warnings(metadata, qualities, latest)
    record_warnings(metadata.metrics, quality_warnings)
    for warning in (*profile.warnings, *fit.warnings, *quality_warnings):
        warn(warning, stacklevel=4)


def _provenance(source: Source, backend: Backend, reading: Mapping[str, Any]) -> Provenance:
    """Record the data and how it was read. `missing` is left out, since the model stores it elsewhere."""
    kept = {name: value for name, value in reading.items() if name != "missing"}
    return Provenance(data=_digests(source, backend), reading=kept)


def _digests(source: Source, backend: Backend) -> list[DataFile]:
    """Return each file's name and SHA-256. Folders are left out, since they are private to the machine."""
    files = [
        DataFile(name=Path(name).name, sha256=digest) for name, digest in source.digests(backend).items()
    ]
    if len(files) <= MAX_LISTED_FILES:
        return files
    others = files[MAX_LISTED_FILES - 1 :]
    digest = digest_of_digests(file["sha256"] for file in others)
    summary = DataFile(name=f"{len(others):,} more files", sha256=digest)
    return [*files[: MAX_LISTED_FILES - 1], summary]
