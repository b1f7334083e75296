"""The commands that apply a model to data: `predict` and `evaluate`."""

import sys
from inspect import Parameter
from typing import Annotated, Any, Literal

import typer

from polylogit.cli.flags import (
    Data,
    Json,
    ModelPath,
    adds_flags,
    costs_by_class,
    flag_parameter,
    option,
    own_flags,
    reads_files,
    same_as_train,
)
from polylogit.errors import Option
from polylogit.runtime.predict_options import PREDICT_OPTION_SPECS, PredictOptions
from polylogit.scoring.evaluate_options import EvaluateOptions
from polylogit.system.files import REPORT_FILE, check_writable, locate
from polylogit.system.machine import start_no_blas_threads

# The exit codes 1 and 2 stand for mistakes in the input and on the command line.
GATE_EXIT_CODES = {"passed": 0, "failed": 3, "unproven": 4}


def _predict_flag(name: str) -> Parameter:
    """Derive the flag of one of the options that Python and the service's queries have too."""
    spec = PREDICT_OPTION_SPECS[name]
    description = option("What to predict", spec.metavar, spec.description, Option(name).as_flag())
    return flag_parameter(name, spec.type, getattr(PredictOptions(), name), description)


@reads_files
@adds_flags("asked", [_predict_flag(name) for name in PREDICT_OPTION_SPECS])
def predict(
    model: ModelPath,
    data: Data,
    *,
    out: Annotated[
        str | None,
        option(
            "",
            "FILE",
            "The file to write: .csv, .tsv, .parquet or .jsonl, with .gz after a text format to compress it. "
            "By default, CSV goes to standard output.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        option("", "COL", "Copy a column of the input, such as an ID, to the output. Repeatable."),
    ] = None,
    logged_model: Annotated[str | None, same_as_train("model", "--model")] = None,
    asked: dict[str, Any],
    device: Annotated[
        Literal["cpu", "cuda", "auto"],
        option("", "cpu|cuda|auto", "Where the model runs. The default is the CPU."),
    ] = "cpu",
    memory_limit: Annotated[str | None, same_as_train("memory_limit")] = None,
    scheduler: Annotated[str | None, same_as_train("scheduler")] = None,
    reading: dict[str, Any],
) -> None:
    """Predict each row's label, and the probability of every class.

    The output has one row for each input row, in order: any --keep columns, then label, then p_CLASS for each
    class. Columns are matched to the model's by name, and any others are ignored.
    """
    start_no_blas_threads()
    from polylogit.cli import output
    from polylogit.data.inputs import ModelInput
    from polylogit.data.read_options import ReadOptions
    from polylogit.data.writer import write_tables
    from polylogit.rows.backends import open_backend
    from polylogit.runtime.predictor import Predictor
    from polylogit.scoring.chunk_predictor import ChunkPredictor

    if out is not None:
        check_writable(out, inputs=[model, *data])
    predictor = Predictor.load(model, device)
    chunk_predictor = ChunkPredictor(predictor, PredictOptions(**asked))
    with open_backend(memory_limit, scheduler) as backend, output.progress() as progress:
        options = ReadOptions(model=logged_model, **reading)
        shows_rows = out is None and sys.stdout.isatty()  # which a bar would overwrite
        rows = ModelInput(
            predictor.schema, data, options, backend=backend, progress=None if shows_rows else progress
        )
        if out is not None:
            rows.refuse_replacing_data(locate(out))
        write_tables(chunk_predictor.tables(rows, keep or ()), out)


@reads_files
@adds_flags("given", own_flags(EvaluateOptions))
def evaluate(
    path: ModelPath,
    data: Data,
    *,
    given: dict[str, Any],
    report: Annotated[str | None, same_as_train("report")] = None,
    as_json: Json = False,
    reading: dict[str, Any],
) -> None:
    """Score a model on labelled rows, and measure how far the rows have drifted from training.

    Rows without labels give only the drift. With --baseline it is a release gate: it compares two models on
    the same rows, and exits 0 if the new one passes, 3 if it is worse, and 4 if the rows cannot tell.
    """
    from polylogit.cli import output
    from polylogit.cli.evaluation_text import print_evaluation
    from polylogit.runtime.predictor import Predictor
    from polylogit.scoring.assessment import assess

    given["cost"] = costs_by_class(given.get("cost"))
    options = EvaluateOptions(data, **given, **reading)
    if report is not None:
        check_writable(report, inputs=[path, options.baseline, options.labels, *data], kind=REPORT_FILE)
    predictor = Predictor.load(path)
    baseline = None if options.baseline is None else Predictor.load(options.baseline)
    with output.progress() as progress:
        assessment = assess(predictor, baseline, options, needs_labels=report is not None, progress=progress)
    print_evaluation(assessment, predictor.metadata, as_json)
    if report is not None and assessment.scored:
        from polylogit.report.model_report import write_report

        write_report(
            report,
            predictor,
            [assessment.scored],
            name=locate(path).name,
            threshold=options.threshold,
            costs=assessment.costs,
            comparison=assessment.comparison,
        )
    if assessment.comparison:
        raise typer.Exit(GATE_EXIT_CODES[assessment.comparison["outcome"]])
