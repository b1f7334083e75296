"""`polylogit predict` and `polylogit evaluate`."""

import sys
from typing import Annotated, Any, Literal

import typer

from polylogit.cli.flags import (
    Cost,
    Data,
    Json,
    ModelPath,
    costs_by_class,
    option,
    reads_files,
    same_as_train,
)
from polylogit.system.files import REPORT_FILE, check_writable, locate
from polylogit.system.machine import start_no_blas_threads

LoggedModel = Annotated[str | None, same_as_train("model", "--model")]
Threshold = Annotated[
    float | None,
    option(
        "", "T", "Of two classes, predict the second at or above this probability, whatever the model stores."
    ),
]

# The exit codes 1 and 2 stand for mistakes in the input and on the command line.
GATE_EXIT_CODES = {"passed": 0, "failed": 3, "unproven": 4}


@reads_files
def predict(
    model: ModelPath,
    data: Data,
    *,
    out: Annotated[
        str | None,
        option("", "FILE", "A .csv, .tsv, .parquet or .jsonl file. By default, CSV on standard output."),
    ] = None,
    keep: Annotated[
        list[str] | None, option("", "COL", "Carry a column, such as an ID, through. Repeatable.")
    ] = None,
    logged_model: LoggedModel = None,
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
    abstain: Annotated[
        float | None,
        option(
            "", "SHARE", "Mark the rows to hand to a person: unfamiliar ones, and the least certain, as 0.1."
        ),
    ] = None,
    strict: Annotated[
        bool, option("", "", "Stop at a category that training never saw.", "--strict")
    ] = False,
    device: Annotated[
        Literal["cpu", "cuda", "auto"],
        option("", "cpu|cuda|auto", "Where the model runs. The default is the CPU."),
    ] = "cpu",
    memory_limit: Annotated[str | None, same_as_train("memory_limit")] = None,
    scheduler: Annotated[str | None, same_as_train("scheduler")] = None,
    reading: dict[str, Any],
) -> None:
    """Write each row's label and the probability of every class."""
    start_no_blas_threads()
    from polylogit.cli import output
    from polylogit.data.inputs import ModelInput
    from polylogit.data.read_options import ReadOptions
    from polylogit.data.writer import write_tables
    from polylogit.rows.backends import open_backend
    from polylogit.runtime.predictor import Predictor
    from polylogit.runtime.question import Question
    from polylogit.scoring.predictions import Answers

    if out is not None:
        check_writable(out, inputs=[model, *data])
    predictor = Predictor.load(model, device)
    question = Question(
        threshold=threshold,
        top_k=top_k,
        coverage=coverage,
        explain=explain,
        toward=toward,
        abstain=abstain,
        strict=strict,
    )
    answers = Answers(predictor, question)
    with open_backend(memory_limit, scheduler) as backend, output.progress() as progress:
        options = ReadOptions(model=logged_model, **reading)
        shows_rows = out is None and sys.stdout.isatty()  # which a bar would overwrite
        rows = ModelInput(
            predictor.schema, data, options, backend=backend, progress=None if shows_rows else progress
        )
        if out is not None:
            rows.refuse_replacing_data(locate(out))
        write_tables(answers.tables(rows, keep or ()), out)


@reads_files
def evaluate(
    model: ModelPath,
    data: Data,
    *,
    label: Annotated[
        str | None, option("", "COL", "The labels' column, if not named as in training.")
    ] = None,
    labels: Annotated[str | None, same_as_train("labels")] = None,
    on: Annotated[str | None, same_as_train("on")] = None,
    logged_model: LoggedModel = None,
    threshold: Threshold = None,
    baseline: Annotated[
        str | None,
        option(
            "", "OLD.onnx", "Compare with this model. Exit 3 if the new one is worse, and 4 if it may be."
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        option(
            "",
            "accuracy|log_loss|cost|recall:CLASS",
            "What the comparison judges: by default accuracy or, where there are costs, cost. Repeatable.",
        ),
    ] = None,
    cost: Cost = None,
    tolerance: Annotated[
        float | None,
        option("", "SHARE", "The loss that passes: by default 0.01, one point or 1% of a log loss or cost."),
    ] = None,
    by: Annotated[list[str] | None, same_as_train("by")] = None,
    report: Annotated[str | None, same_as_train("report")] = None,
    as_json: Json = False,
    reading: dict[str, Any],
) -> None:
    """Score a model on labelled rows, and measure any rows' drift from training."""
    from polylogit.cli import output
    from polylogit.cli.evaluation_text import print_evaluation
    from polylogit.data.read_options import ReadOptions
    from polylogit.runtime.predictor import Predictor
    from polylogit.scoring.assessment import assess

    if report is not None:
        check_writable(report, inputs=[model, baseline, labels, *data], kind=REPORT_FILE)
    predictor = Predictor.load(model)
    with output.progress() as progress:
        found = assess(
            predictor,
            data,
            ReadOptions(on=on, model=logged_model, **reading),
            label=label,
            labels=labels,
            threshold=threshold,
            cost=costs_by_class(cost),
            baseline=None if baseline is None else Predictor.load(baseline),
            metrics=metric or (),
            tolerance=tolerance,
            by=by,
            needs_labels=report is not None,
            progress=progress,
        )
    print_evaluation(found, predictor.metadata, as_json)
    if report is not None and found.scored:
        from polylogit.report.model import write_report

        write_report(
            report,
            predictor,
            [found.scored],
            name=locate(model).name,
            threshold=threshold,
            costs=found.costs,
            comparison=found.comparison,
        )
    if found.comparison:
        raise typer.Exit(GATE_EXIT_CODES[found.comparison["outcome"]])
