"""`polylogit predict` and `polylogit evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from polylogit.cli.options import (
    Data,
    Device,
    Json,
    Labels,
    MemoryLimit,
    ModelPath,
    Report,
    Scheduler,
    Threshold,
    option,
    reads_files,
)
from polylogit.errors import PolylogitError
from polylogit.files import check_writable
from polylogit.machine import start_no_blas_threads

GATE_FAILED = 3  # apart from 1 and 2, which are mistakes in the input and on the command line


@reads_files
def predict(
    model: ModelPath,
    data: Data,
    *,
    out: Annotated[
        Path | None,
        option("", "FILE", "A .csv, .tsv, .parquet or .jsonl file. By default, CSV on standard output."),
    ] = None,
    keep: Annotated[
        list[str] | None, option("", "COL", "Carry a column, such as an ID, through. Repeatable.")
    ] = None,
    threshold: Threshold = None,
    top_k: Annotated[
        int | None, option("", "N", "Give the N likeliest classes, in place of every probability.")
    ] = None,
    coverage: Annotated[
        float | None, option("", "SHARE", "Add a set of labels that holds the true one this often, as 0.9.")
    ] = None,
    explain: Annotated[int | None, option("", "N", "Add the N largest contributions to each answer.")] = None,
    toward: Annotated[
        str | None, option("", "CLASS", "Explain this class, and list only what speaks for it.")
    ] = None,
    strict: Annotated[
        bool, option("", "", "Stop at a category that training never saw.", "--strict")
    ] = False,
    device: Device = "cpu",
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    reading: dict[str, Any],
) -> None:
    """Write each row's label and the probability of every class."""
    start_no_blas_threads()
    from polylogit.data.inputs import Input
    from polylogit.data.options import ReadOptions
    from polylogit.data.writer import write_tables
    from polylogit.rows.sites import open_site
    from polylogit.runtime.predictor import Predictor
    from polylogit.runtime.question import Question
    from polylogit.scoring.predictions import Answers

    if out is not None:
        check_writable(out, inputs=[model, *data])
    predictor = Predictor.load(model, device)
    question = Question(
        threshold=threshold, top_k=top_k, coverage=coverage, explain=explain, toward=toward, strict=strict
    )
    answers = Answers(predictor, question)
    with open_site(memory_limit, scheduler) as site:
        rows = Input(predictor.schema, data, ReadOptions(**reading), site=site)
        write_tables(answers.tables(rows, keep or ()), out)


@reads_files
def evaluate(
    model: ModelPath,
    data: Data,
    *,
    label: Annotated[
        str | None, option("", "COL", "The labels' column, if not named as in training.")
    ] = None,
    labels: Labels = None,
    threshold: Threshold = None,
    baseline: Annotated[
        Path | None, option("", "OLD.onnx", "Compare with this model, and exit 3 if accuracy has fallen.")
    ] = None,
    tolerance: Annotated[
        float | None, option("", "SHARE", "The fall in accuracy that passes: by default 0.01, one point.")
    ] = None,
    report: Report = None,
    as_json: Json = False,
    reading: dict[str, Any],
) -> None:
    """Score a model on labelled rows, and measure any rows' drift from training."""
    from polylogit.artifact.records import Figures
    from polylogit.cli.evaluation import print_evaluation
    from polylogit.data.options import ReadOptions
    from polylogit.metrics.quality import Scored
    from polylogit.runtime.predictor import Predictor
    from polylogit.scoring.comparison import Gate
    from polylogit.scoring.drift import drift_alone, measure_drift
    from polylogit.scoring.evaluation import LabelledRows, NoLabels

    if tolerance is not None and baseline is None:
        raise PolylogitError("--tolerance needs --baseline, the model to compare with.")
    if report is not None:
        check_writable(report, inputs=[model, baseline, labels, *data])
    predictor = Predictor.load(model)
    gate = None if baseline is None else Gate(predictor, Predictor.load(baseline), tolerance, threshold)
    try:
        rows = LabelledRows(predictor.schema, predictor.classes, data, ReadOptions(**reading), label, labels)
    except NoLabels as unlabelled:
        if label or labels or gate or report:  # a gate must never pass for want of labels
            raise
        drift = drift_alone(predictor, unlabelled)
        figures = Figures(rows=drift["rows"], accuracy=None, log_loss=None, unlabelled_rows=drift["rows"])
        print_evaluation(figures, drift, None, as_json)
        return
    quality = rows.assess(predictor, threshold)
    comparison = rows.compare(gate) if gate else None
    print_evaluation(rows.figures(quality), measure_drift(predictor, rows.input), comparison, as_json)
    if report is not None:
        from polylogit.report.model import write_report

        scored = [Scored("Test", rows.origin, quality)]
        write_report(report, predictor, scored, name=model.name, threshold=threshold, comparison=comparison)
    if comparison and not comparison["passed"]:
        raise typer.Exit(GATE_FAILED)
