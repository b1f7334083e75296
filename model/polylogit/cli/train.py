"""`polylogit train`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from polylogit.cli.flags import (
    By,
    Cost,
    Data,
    Json,
    Labels,
    LoggedModel,
    MemoryLimit,
    On,
    Reference,
    Report,
    Scheduler,
    Threshold,
    costs_by_class,
    option,
    reads_files,
)
from polylogit.errors import Option, PolylogitError, quoted
from polylogit.system.files import MODEL_FILE, REPORT_FILE, check_writable, locate

if TYPE_CHECKING:
    from polylogit.api.model import Model

_COLUMNS, _FIT, _VALIDATION = "Columns (COL is a name, or a position from 1)", "The fit", "Validation"


@reads_files
def train(
    data: Data,
    *,
    out: Annotated[str, option("", "MODEL.onnx", "The model file to write.")],
    label: Annotated[str | None, option("", "COL", "The column to predict; -1 is the last.")] = None,
    labels: Labels = None,
    on: On = None,
    model: LoggedModel = None,
    as_json: Json = False,
    report: Report = None,
    by: By = None,
    positive: Annotated[
        str | None, option("", "CLASS", "Of two classes, the one to flag. It becomes the second.")
    ] = None,
    cost: Cost = None,
    threshold: Threshold = None,
    reference: Reference = None,
    features: Annotated[
        list[str] | None, option(_COLUMNS, "COL", "Use only the columns so named. Repeatable.")
    ] = None,
    drop: Annotated[list[str] | None, option(_COLUMNS, "COL", "Leave a column out. Repeatable.")] = None,
    numeric: Annotated[list[str] | None, option(_COLUMNS, "COL", "Use it as numbers. Repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, option(_COLUMNS, "COL", "Use it as categories. Repeatable.")
    ] = None,
    text: Annotated[list[str] | None, option(_COLUMNS, "COL", "Use it as free text. Repeatable.")] = None,
    increasing: Annotated[
        list[str] | None,
        option(
            _COLUMNS, "COL", "Of two classes, the second's probability never falls as it rises. Repeatable."
        ),
    ] = None,
    decreasing: Annotated[
        list[str] | None, option(_COLUMNS, "COL", "Likewise, it never rises. Repeatable.")
    ] = None,
    weight: Annotated[str | None, option(_COLUMNS, "COL", "Row weights: 3 counts as three rows.")] = None,
    base: Annotated[
        list[str] | None, option(_COLUMNS, "COL=VALUE", "The level to compare the others with. Repeatable.")
    ] = None,
    terms: Annotated[
        Literal["linear", "curves", "auto"] | None,
        option(
            _FIT,
            "linear|curves|auto",
            "curves bends each number's effect. auto, the default for a table, adds pairs and subwords.",
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        option(
            _FIT,
            "NAME_OR_FOLDER",
            "A pretrained ONNX encoder for the pictures or the texts, such as Xenova/all-MiniLM-L6-v2.",
        ),
    ] = None,
    device: Annotated[
        Literal["cpu", "cuda", "auto"], option(_FIT, "cpu|cuda|auto", "Where the encoder runs.")
    ] = "cpu",
    alpha: Annotated[
        str,
        option(
            _FIT,
            "auto|NUMBER",
            "The penalty. auto, the default, is chosen by validation; 0 gives standard errors.",
        ),
    ] = "auto",
    l1_ratio: Annotated[float, option(_FIT, "R", "From 0 (L2, the default) to 1 (L1).")] = 0.0,
    intercept: Annotated[bool, option(_FIT, "", "Fit no intercept.", " /--no-intercept")] = True,
    standardize: Annotated[
        bool, option(_FIT, "", "Penalise weights in the columns' own units.", " /--no-standardize")
    ] = True,
    class_weight: Annotated[
        Literal["balanced"] | None, option(_FIT, "balanced", "Give every class the same total weight.")
    ] = None,
    solver: Annotated[str, option(_FIT, "auto|gradient", "gradient is the slow, plain reference.")] = "auto",
    folds: Annotated[
        int | None, option(_VALIDATION, "N", "5 by default, or one split of large data; 0 is none.")
    ] = None,
    group: Annotated[str | None, option(_VALIDATION, "COL", "Keep each of its groups in one fold.")] = None,
    time: Annotated[str | None, option(_VALIDATION, "COL", "Validate on the latest fifth by it.")] = None,
    seed: Annotated[int, option(_VALIDATION, "N", "Which rows each fold holds.")] = 0,
    test: Annotated[
        list[str] | None, option(_VALIDATION, "DATA", "Also score the model on these rows.")
    ] = None,
    test_labels: Annotated[
        str | None, option(_VALIDATION, "FILE", "Their labels, if in a second file.")
    ] = None,
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    reading: dict[str, Any],
) -> None:
    """Train a model on a labelled file, or a folder for each class, and write it as one ONNX file."""
    options = {name: value for name, value in locals().items() if name not in ("out", "as_json", "reading")}
    from polylogit.api import trainer
    from polylogit.cli import evaluation_text, output, summary

    for path, kind in ((out, MODEL_FILE), (report, REPORT_FILE)):
        if path is not None:
            check_writable(path, inputs=[*data, *(test or ()), labels, test_labels], kind=kind)
    if report is not None and locate(report).resolve() == locate(out).resolve():
        raise PolylogitError(
            f"--report and --out are both {out}. Give each its own file.", code="conflicting_options"
        )
    options |= {"alpha": _alpha(alpha), "base": dict(map(_base, base or ())), "cost": costs_by_class(cost)}
    with output.progress() as progress:
        trained = trainer.train(**options, progress=progress, **reading)
    trained.save(out)
    if as_json:
        output.print_json(trained.metrics)
    else:
        metadata = trained.predictor.metadata
        lines = summary.model_lines(metadata) + evaluation_text.training_segment_lines(
            trained.metrics, metadata
        )
        output.print_lines([*lines, "", _saved(trained, out)])


def _saved(model: "Model", out: str) -> str:
    if model.predictor.encoder.is_identity:
        return f"Saved {out}"
    return f"Saved {out}. To run it without polylogit, make a standalone file with `polylogit export`."


def _alpha(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise PolylogitError(Option("alpha"), f" is auto or a number, not {quoted(text)}.") from None


def _base(text: str) -> tuple[str, str]:
    column, equals, level = text.partition("=")
    if not equals:
        raise PolylogitError(Option("base"), f" is COL=VALUE, such as region=north, not {quoted(text)}.")
    return column, level
