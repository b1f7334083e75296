"""`train`: read, survey, encode, fit, and export."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np

from polylogit.artifact.export import export
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.weights import Weights
from polylogit.data.columns import read_tables
from polylogit.data.options import ReadOptions
from polylogit.data.source import Source, open_source
from polylogit.errors import DataError, PolylogitError, PolylogitWarning
from polylogit.features.encoder import Encoder
from polylogit.features.labels import ClassFinder
from polylogit.features.names import alternatives, find_column, listed
from polylogit.files import check_writable
from polylogit.fit.chunk import Chunk, sample_rows
from polylogit.fit.fitting import Fit, fit_rows
from polylogit.fit.settings import FitSettings
from polylogit.machine import cpu_count
from polylogit.model import Model
from polylogit.predictor import Predictor, check_threshold
from polylogit.rows import Rows, Site
from polylogit.rows.sites import open_site
from polylogit.scoring.evaluation import LabelledRows
from polylogit.scoring.quality import Scored
from polylogit.training import assurance
from polylogit.training.classes import choose_classes
from polylogit.training.doubts import doubts
from polylogit.training.encoding import Encoding, for_cores
from polylogit.training.kinds import Chooser
from polylogit.training.leaks import leaking_columns
from polylogit.training.roles import Col, Cols, Roles
from polylogit.training.survey import count_terms, survey

# The rows on which the exported graph is checked and leaks are sought: fewer as they get wider.
SAMPLE_ROWS, SAMPLE_CELLS = range(200, 5_001), 4_000_000


def train(
    data: Any,
    label: Col | None = None,
    *,
    labels: Any = None,
    test: Any = None,
    test_labels: Any = None,
    alpha: float | Literal["auto"] = "auto",
    l1_ratio: float = 0.0,
    intercept: bool = True,
    standardize: bool = True,
    solver: str = "auto",
    weight: Col | None = None,
    class_weight: str | None = None,
    threshold: float | None = None,
    reference: int | str | None = None,
    base: Mapping[str, object] | None = None,
    folds: int | None = None,
    group: Col | None = None,
    time: Col | None = None,
    seed: int = 0,
    drop: Cols = None,
    numeric: Cols = None,
    categorical: Cols = None,
    text: Cols = None,
    memory_limit: int | str | None = None,
    scheduler: str | None = None,
    report: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] = lambda _: None,
    **reading: Any,
) -> Model:
    """Train on a path, a glob, a list of paths, a data frame or an array.

    Each keyword is the `polylogit train` option of the same name, and `reading` takes the options for
    files, such as `encoding` and `sheet`. `progress` is told each stage in words.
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
    )
    if test is None and test_labels is not None:
        raise PolylogitError("--test-labels needs --test, the rows that they belong to.")
    for name in reading.keys() - ReadOptions.__dataclass_fields__:
        known = [*(train.__kwdefaults__ or ()), *ReadOptions.__dataclass_fields__]
        raise PolylogitError(f"train has no option {name!r}. {alternatives(name, known)}")
    options = ReadOptions(**reading)
    progress("reading")
    source = open_source(data, options, labels, hint=[] if label is None else [str(label)])
    if report is not None:
        check_writable(report, inputs=[file.path for file in source.files])
    named = {"label": label, "weight": weight, "group": group, "time": time, "drop": drop}
    roles = Roles.of(source, named | {"numeric": numeric, "categorical": categorical, "text": text})
    bases = {find_column(name, source.names, "--base"): str(level) for name, level in (base or {}).items()}
    with open_site(memory_limit, scheduler) as site:
        metadata, chunks, notes = _encode(site, source, roles, settings, bases, progress)
        if reference is not None:
            reference = metadata.classes[ClassFinder(metadata.classes).require(reference, "--reference")]
        # The test rows are checked first, so that a fault in them costs no fit.
        tested = (
            None if test is None else LabelledRows(metadata, test, options, labels=test_labels, site=site)
        )

        encoder = Encoder(metadata.columns)
        fit = fit_rows(
            chunks,
            len(metadata.classes),
            np.array([term.scaled for term in encoder.terms[: encoder.dense_width]], bool),
            settings,
            lambda stage, iteration, objective: progress(
                f"{stage}: iteration {iteration}, J = {objective:.6f}"
            ),
            [term.name for term in encoder.terms],
            partial(assurance.score_held_out, threshold),
        )
        progress("exporting")
        size = np.clip(SAMPLE_CELLS // max(encoder.dense_width, 1), SAMPLE_ROWS.start, SAMPLE_ROWS[-1])
        sample = sample_rows(chunks, int(size), seed)
        if leaking := leaking_columns(encoder, sample):
            notes["warnings"].append(
                f"The label follows from one column alone: {listed(leaking)}. "
                "If that is not known when you predict, leave it out with --drop."
            )
        metrics = _metrics(fit, metadata) | notes | {"warnings": [*notes["warnings"], *fit.warnings]}
        chosen = {
            role: [name for name in roles.chosen if roles.chosen[name] == role]
            for role in roles.chosen.values()
        }
        described = assurance.sections(encoder, fit, chunks, sample, threshold) | {
            "statistics": fit.statistics,
            "settings": asdict(settings)
            | {"alpha": alpha, "reference": reference, "base": bases, "columns": chosen},
            "provenance": {
                "polylogit": version("polylogit"),
                "data": _digests(source, site),
                "reading": reading,
            },
        }

        def build() -> Predictor:
            weights = Weights(fit.weights, fit.intercept if intercept else None)
            whole = metadata.model_copy(update=described | {"metrics": metrics})
            return Predictor(export(whole, weights, sample.dense, sample.sparse), threads=cpu_count())

        scored = None
        if tested is not None:
            progress("testing")
            scored = Scored("Test", tested.origin, tested.assess(build()))
            metrics["test"] = tested.figures(scored.quality)
        for message in metrics["warnings"]:
            warnings.warn(message, PolylogitWarning, stacklevel=2)
        model = Model(build())
        if report is not None:
            from polylogit.training.reporting import report_training  # with Matplotlib, which loads slowly

            progress("writing the report")
            report_training(report, model.predictor, fit, chunks, scored)
    return model


def _encode(
    site: Site,
    source: Source,
    roles: Roles,
    settings: FitSettings,
    bases: dict[str, str],
    progress: Callable[[str], None],
) -> tuple[Metadata, Rows[Chunk], dict[str, Any]]:
    """The model's classes and columns, its encoded rows, and what the user should know of them."""
    raw = source.rows(site).persist(lambda done: progress(f"reading: {done}"))
    tables = read_tables(raw, source, roles.wanted).persist(lambda done: progress(f"parsing: {done}"))
    found = tables.reduce(partial(survey, roles))
    if found is None:
        raise DataError(f"There are no rows below the column names {listed(source.names)}.")
    classes = choose_classes(found, roles.label)
    check_threshold(settings.threshold, len(classes))
    progress(f"encoding {found.rows:,} rows")
    columns = Chooser(
        roles,
        found,
        len(classes),
        intercept=settings.intercept,
        penalised=settings.alpha != 0,
        bases=bases,
        count_terms=lambda names: tables.reduce(partial(count_terms, roles, names)),
    ).columns()
    metadata = Metadata(
        classes=classes,
        columns=columns,
        threshold=settings.threshold,
        label=roles.label,
        layout=source.names,
        image_shape=None if source.image_shape is None else list(source.image_shape),
    )
    chunks = tables.map(Encoding(roles, Encoder(columns), ClassFinder(classes))).persist(
        lambda done: progress(f"encoding: {done}"), partial(for_cores, cpu_count(), found.rows, len(classes))
    )
    doubted = list(doubts(found, metadata, roles.chosen))
    return metadata, chunks, {"unlabelled_rows": found.unlabelled, "warnings": doubted}


def _metrics(fit: Fit, metadata: Metadata) -> dict[str, Any]:
    return {
        "rows": fit.rows,
        "classes": metadata.classes,
        "alpha": fit.alpha,
        "objective": fit.objective,
        "log_likelihood": fit.log_likelihood,
        "converged": fit.converged,
        "iterations": fit.iterations,
        "validation": fit.held_out and fit.held_out["quality"].figures(),
        "validated_on": fit.validated_on,
        "test": None,
        "alpha_path": [{"alpha": alpha, "log_loss": loss} for alpha, loss in fit.path],
        "objective_history": list(fit.history),
    }


def _digests(source: Source, site: Site) -> list[dict[str, str]]:
    """Each file's name and SHA-256. Its folder is left out: that is the trainer's own business."""
    return [{"name": Path(name).name, "sha256": digest} for name, digest in source.digests(site).items()]
