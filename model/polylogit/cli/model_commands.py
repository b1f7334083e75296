"""The commands that take only a model file: `inspect`, `decide` and `export`."""

from collections.abc import Mapping
from textwrap import wrap
from typing import TYPE_CHECKING, Annotated

from polylogit.cli.flags import Cost, Json, ModelPath, Threshold, costs_by_class, option, same_as_train
from polylogit.system.files import MODEL_FILE, check_writable

if TYPE_CHECKING:
    from polylogit.exporting import Exported

_LINE_WIDTH = 100


def inspect(
    model: ModelPath,
    *,
    reference: Annotated[str | None, same_as_train("reference")] = None,
    out: Annotated[
        str | None, option("", "FILE.csv", "Also write the whole table of weights to this file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a model's columns, how it was made, and its weights.

    The weights are in the columns' own units, sorted by their effect. A model that was trained with --alpha 0
    also shows standard errors and tests, and one with curves and pairs shows their tables.
    """
    from polylogit.cli import inspect_text, output
    from polylogit.data.writer import write_tables
    from polylogit.runtime.inspection import Inspection
    from polylogit.runtime.predictor import Predictor

    predictor = Predictor.load(model)
    inspection = Inspection(predictor, reference)
    if out is not None:
        write_tables([inspection.coefficients], check_writable(out, inputs=[model]))
    if as_json:
        output.print_json(inspection.document())
    else:
        output.print_lines(inspect_text.inspection_lines(predictor, inspection))


def decide(
    model: ModelPath,
    *,
    out: Annotated[str, option("", "NEW.onnx", "The model file to write.")],
    threshold: Threshold = None,
    cost: Cost = None,
) -> None:
    """Write a copy of a model with a new threshold or new costs, without retraining.

    The probabilities stay the same, and only the choice of label changes. With neither --threshold nor
    --cost, the copy predicts the likeliest class.
    """
    from polylogit.api.model import Model
    from polylogit.cli import output, summary

    check_writable(out, inputs=[model], kind=MODEL_FILE)
    decided = Model.load(model).decide(threshold=threshold, cost=costs_by_class(cost))
    decided.save(out)
    output.print_lines([*output.aligned([summary.rule(decided.predictor.metadata)]), "", f"Saved {out}"])


def export(
    model: ModelPath, *, out: Annotated[str, option("", "STANDALONE.onnx", "The standalone file to write.")]
) -> None:
    """Write a standalone ONNX file, which any ONNX runtime can score without polylogit.

    The graph takes the raw columns, and is checked against the model before it is written. The command prints
    its inputs and outputs, and any of polylogit's rules that it lacks.
    """
    from polylogit.api.model import Model
    from polylogit.cli import output

    check_writable(out, inputs=[model], kind=MODEL_FILE)
    loaded = Model.load(model)
    exported = loaded.export(out)
    notes = {column.name: column.unit_note() for column in loaded.predictor.metadata.columns}
    lines = output.aligned(_tensor_rows(exported, notes))
    if not exported.inputs[0].picture:
        lines += ["", 'A missing number is NaN, and a missing string is "".']
    if exported.limitations:
        lines += ["", "The graph lacks some of polylogit's rules:"]
        for limitation in exported.limitations:
            lines += wrap(limitation, _LINE_WIDTH, initial_indent="- ", subsequent_indent="  ")
    lines += ["", f"Saved {out}, checked against the model. It needs opset {exported.opset}."]
    output.print_lines(lines)


def _tensor_rows(exported: "Exported", notes: Mapping[str, str | None]) -> list[tuple[str, ...]]:
    """Return the table of a graph's inputs and outputs. `notes` has any note on each column's unit."""
    rows: list[tuple[str, ...]] = [("Input", "Type", "Shape", "")]
    for tensor in exported.inputs:
        note = notes[tensor.column] or ""
        if not note and tensor.column != tensor.name:
            note = f"the column {tensor.column}"
        shape = "[N, length]" if tensor.holds_tokens else _shape(tensor.row_shape)
        rows.append((tensor.name, tensor.dtype, shape, note))
    rows += [("", "", "", ""), ("Output", "", "", "")]
    for tensor in exported.outputs:
        rows.append((tensor.name, tensor.dtype, _shape(tensor.row_shape), ""))
    return rows


def _shape(row_shape: tuple[int, ...]) -> str:
    return f"[{', '.join(['N', *map(str, row_shape)])}]"
