"""`polylogit predict` and `polylogit evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from polylogit.cli.options import (
    Data,
    Device,
    Json,
    Labels,
    MemoryLimit,
    ModelPath,
    Scheduler,
    Threshold,
    option,
    reads_files,
)
from polylogit.files import check_writable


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
    from polylogit.data.options import ReadOptions
    from polylogit.data.writer import write_tables
    from polylogit.predictor import Predictor
    from polylogit.rows.sites import open_site
    from polylogit.scoring.inputs import Input
    from polylogit.scoring.predictions import Predictions

    if out is not None:
        check_writable(out, inputs=[model, *data])
    predictor = Predictor.load(model, device)
    predictions = Predictions(predictor, threshold, strict, coverage, explain, toward)
    with open_site(memory_limit, scheduler) as site:
        rows = Input(predictor.metadata, data, ReadOptions(**reading), site=site)
        write_tables(predictions.tables(rows, keep or ()), out)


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
    as_json: Json = False,
    reading: dict[str, Any],
) -> None:
    """Score a model on labelled rows, and measure any rows' drift from training."""
    from polylogit.cli import output, summary
    from polylogit.cli.drift import drift_lines
    from polylogit.data.options import ReadOptions
    from polylogit.predictor import Predictor
    from polylogit.scoring.drift import drift_alone, measure_drift
    from polylogit.scoring.evaluation import LabelledRows, NoLabels

    predictor = Predictor.load(model)
    try:
        rows = LabelledRows(predictor.metadata, data, ReadOptions(**reading), label, labels)
    except NoLabels as unlabelled:
        if label or labels:
            raise
        result = drift_alone(predictor, unlabelled)
    else:
        result = rows.evaluate(predictor, threshold) | {"drift": measure_drift(predictor, rows.input)}
    if as_json:
        output.print_json(result)
    else:
        scores = [] if result["accuracy"] is None else [summary.scores(result)]
        output.print_lines([*scores, *drift_lines(result["drift"])])
