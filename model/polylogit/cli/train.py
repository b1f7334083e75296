"""`polylogit train`."""

from typing import TYPE_CHECKING, Annotated, Any

from polylogit.cli.flags import Data, Json, adds_flags, costs_by_class, option, own_flags, reads_files
from polylogit.errors import Option, PolylogitError, quoted
from polylogit.system.files import MODEL_FILE, REPORT_FILE, check_writable, locate
from polylogit.training.train_options import TrainOptions

if TYPE_CHECKING:
    from polylogit.api.model import Model


@reads_files
@adds_flags("options", own_flags(TrainOptions))
def train(
    data: Data,
    *,
    out: Annotated[str, option("", "MODEL.onnx", "The model file to write.")],
    as_json: Json = False,
    options: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Train a model on labelled data, and write it as one ONNX file.

    The data is a table with a column of labels, or a folder of texts or pictures with a subfolder for each
    class. Training works out what each column holds, chooses the terms and the penalty by validation, and
    prints how the model did on held-out rows. Usually only --label and --out are needed.
    """
    from polylogit.api import trainer
    from polylogit.cli import evaluation_text, output, summary

    _check_outputs(out, data, options)
    options["alpha"] = _parse_alpha(options["alpha"])
    options["base"] = dict(map(_parse_base, options.get("base", ())))
    options["cost"] = costs_by_class(options.get("cost"))
    with output.progress() as progress:
        trained = trainer.train(data, progress=progress, **options, **reading)
    trained.save(out)
    if as_json:
        output.print_json(trained.metrics)
        return
    metadata = trained.predictor.metadata
    lines = summary.model_lines(metadata)
    lines += evaluation_text.training_segment_lines(trained.metrics, metadata)
    output.print_lines([*lines, "", _saved(trained, out)])


def _check_outputs(out: str, data: list[str], options: dict[str, Any]) -> None:
    """Fail before training if the model or the report could not be written."""
    inputs = [*data, *options.get("test", ()), options.get("labels"), options.get("test_labels")]
    check_writable(out, inputs=inputs, kind=MODEL_FILE)
    report = options.get("report")
    if report is None:
        return
    check_writable(report, inputs=inputs, kind=REPORT_FILE)
    if locate(report).resolve() == locate(out).resolve():
        raise PolylogitError(
            f"--report and --out are both {out}. Give each its own file.", code="conflicting_options"
        )


def _saved(model: "Model", out: str) -> str:
    if model.predictor.featurizer.is_identity:
        return f"Saved {out}"
    return f"Saved {out}. To run it without polylogit, make a standalone file with `polylogit export`."


def _parse_alpha(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise PolylogitError(Option("alpha"), f" is auto or a number, not {quoted(text)}.") from None


def _parse_base(text: str) -> tuple[str, str]:
    column, equals, level = text.partition("=")
    if not equals:
        raise PolylogitError(Option("base"), f" is COL=VALUE, such as region=north, not {quoted(text)}.")
    return column, level
