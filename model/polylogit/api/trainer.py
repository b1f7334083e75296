"""`train`: its options, and the run of its stages."""

import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from polylogit.api.model import Model
from polylogit.artifact.embedder import AnyEmbedder
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.records import DataFile, Provenance, record_warnings
from polylogit.artifact.session import Device, check_device
from polylogit.data.formats import Expected
from polylogit.data.labelling import open_labelled
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import Source, digest_of_digests
from polylogit.errors import Option, PolylogitError, warn
from polylogit.fit.fitting import Fit
from polylogit.fit.settings import FitSettings, python_scalar
from polylogit.metrics.quality import Scored
from polylogit.rows import Backend
from polylogit.rows.backends import open_backend
from polylogit.runtime.predictor import Predictor
from polylogit.schema.labels import Label
from polylogit.schema.names import as_list, find_column, split_label
from polylogit.schema.picture_field import PictureField
from polylogit.scoring.evaluation import LabelledRows
from polylogit.system.files import REPORT_FILE, check_writable
from polylogit.training import stages
from polylogit.training.bands import curve_errors
from polylogit.training.by_columns import locate_segments, validation_segments, with_segments
from polylogit.training.constraints import find_constraints
from polylogit.training.fit_warnings import fit_warnings
from polylogit.training.held_out import HeldOutStats
from polylogit.training.job import ModelSpec, TrainingJob
from polylogit.training.latest import LatestScores, score_latest
from polylogit.training.pretrained import open_encoder, open_picture_encoder
from polylogit.training.roles import Col, Cols, Roles, copies_of_labels

MAX_LISTED_FILES = 1000  # in a model file. A month's prediction log may be a million objects


def train(
    data: Any,
    label: Any = None,
    *,
    labels: Any = None,
    test: Any = None,
    test_labels: Any = None,
    terms: Literal["linear", "curves", "auto"] | None = None,
    encoder: str | os.PathLike[str] | None = None,
    device: Device = "cpu",
    alpha: float | Literal["auto"] = "auto",
    l1_ratio: float = 0.0,
    intercept: bool = True,
    standardize: bool = True,
    solver: str = "auto",
    weight: Col | None = None,
    class_weight: str | None = None,
    threshold: float | None = None,
    positive: Label | None = None,
    cost: Mapping[Any, float] | None = None,
    reference: Label | None = None,
    base: Mapping[str, object] | None = None,
    folds: int | None = None,
    group: Col | None = None,
    time: Col | None = None,
    seed: int = 0,
    features: Cols = None,
    by: Cols = None,
    drop: Cols = None,
    numeric: Cols = None,
    categorical: Cols = None,
    text: Cols = None,
    increasing: Cols = None,
    decreasing: Cols = None,
    memory_limit: int | str | None = None,
    scheduler: str | None = None,
    report: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] = lambda _: None,
    **reading: Any,
) -> Model:
    """Train on a path, a folder, a glob, a list of paths, a data frame or an array.

    `label` is the column to predict, or the labels themselves, as in `train(X, y)`.
    Each keyword is the `polylogit train` option of the same name, and `reading` takes the options for
    files, such as `chunker`, `on` and `model`. `progress` is told each stage in words.
    """
    settings = FitSettings(
        alpha=None if alpha == "auto" else alpha,
        l1_ratio=l1_ratio,
        intercept=intercept,
        standardize=standardize,
        solver=solver,
        class_weight=class_weight,
        folds=folds,
        seed=seed,
        threshold=threshold,
        terms="linear" if terms is None else terms,
    )
    label, labels = split_label(label, labels)
    reading = {name: python_scalar(value) for name, value in reading.items() if value is not None}
    options = ReadOptions.of("train", reading, inspect.signature(train).parameters)
    _check_test_labels(test, test_labels)
    options.check_join(has_labels=labels is not None or test_labels is not None)
    check_device(device)
    named = {
        "label": label,
        "weight": weight,
        "group": group,
        "time": time,
        "drop": [*as_list(drop), *copies_of_labels(data, labels)],
        "numeric": numeric,
        "categorical": categorical,
        "text": text,
    }
    progress("reading")
    with open_backend(memory_limit, scheduler) as backend:
        source = open_labelled(data, options, labels, Expected([label] if label else []), label, backend)
        if report is not None:
            check_writable(report, inputs=[file.path for file in source.files], kind=REPORT_FILE)
        roles = Roles.of(source, named, features)
        source, segment_columns = locate_segments(by, source, labels, folds, has_test=test is not None)
        bases = _find_bases(source, base)
        constraints = find_constraints(source, roles, increasing, decreasing)
        embedder, picture = _fetch_encoder(encoder, source, device, progress)
        job = TrainingJob(
            source=source,
            roles=roles,
            settings=settings,
            has_default_terms=terms is None,
            bases=bases,
            constraints=constraints,
            reference=reference,
            positive=positive,
            cost=cost,
            embedder=embedder,
            picture=picture,
            device=device,
            progress=progress,
            by=segment_columns,
        )
        return _run(job, backend, _provenance(source, backend, reading), test, test_labels, report)


def _run(
    job: TrainingJob,
    backend: Backend,
    provenance: Provenance,
    test: Any,
    test_labels: Any,
    report: str | os.PathLike[str] | None,
) -> Model:
    tables, formats = stages.read(job, backend)
    job = stages.settle(job, tables, formats)
    tables, formats = stages.decode(job, tables, formats)
    design = stages.design(job, tables, formats, provenance)
    design = stages.choose_texts(job, tables, design)
    design = stages.segment(job, tables, design)
    test_rows = _open_test(
        job, design, backend, test, test_labels
    )  # now, so that a fault in them costs no fit
    tables, design = stages.cut_up(job, tables, design)
    tables, design = stages.embed(job, tables, design)
    design = stages.choose_terms(job, tables, design)
    profile = stages.profile(job, tables, design)
    chunks = stages.encode(job, tables, design)
    fit = stages.fit(job, chunks, design)
    latest = score_latest(job, chunks, design, fit)

    job.progress("exporting")
    metadata = stages.describe(job, design, profile, fit, latest)
    metadata = metadata.model_copy(update={"curve_errors": curve_errors(chunks, design, fit, job.settings)})
    tested = None
    if test_rows is not None:
        job.progress("testing")
        tested = _score_test(test_rows, stages.build(job, metadata, profile, fit))
        metadata.metrics["test"] = test_rows.figures(tested.quality, metadata.costs)
    _give_warnings(metadata, profile, fit, tested, latest)
    predictor = stages.build(job, metadata, profile, fit)

    segments = validation_segments(design.chunker.segmenters, fit)
    if report is not None:
        from polylogit.training.reporting import report_training  # with Matplotlib, which loads slowly

        job.progress("writing the report")
        report_training(report, predictor, fit, chunks, tested, latest, segments)
    return Model(predictor, with_segments(predictor.metadata.metrics, segments, tested))


def _check_test_labels(test: Any, test_labels: Any) -> None:
    if test is None and test_labels is not None:
        raise PolylogitError(
            Option("test_labels"),
            " needs ",
            Option("test"),
            ", the rows that they belong to.",
            code="missing_option",
        )


def _find_bases(source: Source, base: Mapping[str, object] | None) -> dict[str, str]:
    given = base or {}
    return {find_column(name, source.names, Option("base")): str(level) for name, level in given.items()}


def _fetch_encoder(
    encoder: str | os.PathLike[str] | None, source: Source, device: Device, progress: Callable[[str], None]
) -> tuple[AnyEmbedder | None, PictureField | None]:
    if encoder is None:
        return None, None
    progress("fetching the encoder")
    if source.first.examples == "pictures":
        return open_picture_encoder(os.fspath(encoder), device)
    return open_encoder(os.fspath(encoder), device), None


def _open_test(
    job: TrainingJob, design: ModelSpec, backend: Backend, test: Any, labels: Any
) -> LabelledRows | None:
    if test is None:
        return None
    return LabelledRows(
        design.chunker.encoder.schema,
        design.metadata.classes,
        test,
        job.source.options,
        labels=labels,
        backend=backend,
        by=job.by.tested,
        optional=job.by.optional,
        progress=job.progress,
    )


def _score_test(rows: LabelledRows, predictor: Predictor) -> Scored:
    found = rows.assess(predictor)
    return Scored("Test", rows.origin, found.quality, found.segments)


def _give_warnings(
    metadata: Metadata,
    profile: stages.InputProfile,
    fit: Fit[HeldOutStats],
    tested: Scored | None,
    latest: LatestScores | None,
) -> None:
    """Those of the model's quality are new here, and join the others in `metadata`."""
    qualities = [each.quality for each in (fit.held_out, tested) if each]
    of_quality = fit_warnings(metadata, qualities, latest)
    record_warnings(metadata.metrics, of_quality)
    for warning in (*profile.warnings, *fit.warnings, *of_quality):
        warn(warning, stacklevel=4)


def _provenance(source: Source, backend: Backend, reading: Mapping[str, Any]) -> Provenance:
    """The model keeps `missing` as a part of its own."""
    kept = {name: value for name, value in reading.items() if name != "missing"}
    return Provenance(data=_digests(source, backend), reading=kept)


def _digests(source: Source, backend: Backend) -> list[DataFile]:
    """Each file's name and SHA-256. Its folder is left out: that is the trainer's own business."""
    files = [
        DataFile(name=Path(name).name, sha256=digest) for name, digest in source.digests(backend).items()
    ]
    if len(files) <= MAX_LISTED_FILES:
        return files
    others = files[MAX_LISTED_FILES - 1 :]
    digest = digest_of_digests(file["sha256"] for file in others)
    summary = DataFile(name=f"{len(others):,} more files", sha256=digest)
    return [*files[: MAX_LISTED_FILES - 1], summary]
