"""`polylogit export`."""

from textwrap import wrap
from typing import Annotated

from polylogit.cli.options import ModelPath, option
from polylogit.files import MODEL_FILE, check_writable

_LINE = 100


def export(
    model: ModelPath, *, out: Annotated[str, option("", "STANDALONE.onnx", "The file to write.")]
) -> None:
    """Write one ONNX file that any runtime scores from the raw columns, with no polylogit."""
    from polylogit.cli import output
    from polylogit.model import Model

    check_writable(out, inputs=[model], kind=MODEL_FILE)
    loaded = Model.load(model)
    exported = loaded.export(out)
    notes = {column.name: column.unit_note() for column in loaded.predictor.metadata.columns}
    rows = [("Input", "Type", "Shape", "")]
    for port in exported.inputs:
        note = notes[port.column] or ("" if port.column == port.name else f"the column {port.column}")
        rows.append(
            (port.name, port.dtype, "[N, length]" if port.holds_tokens else _shape(port.row_shape), note)
        )
    rows += [("", "", "", ""), ("Output", "", "", "")]
    rows += [(port.name, port.dtype, _shape(port.row_shape), "") for port in exported.outputs]
    lines = output.aligned(rows)
    if not exported.inputs[0].picture:
        lines += ["", 'A missing number is NaN, and a missing string is "".']
    if exported.lacks:
        lines += ["", "The graph lacks some of polylogit's rules:"]
        lines += [
            line
            for rule in exported.lacks
            for line in wrap(rule, _LINE, initial_indent="- ", subsequent_indent="  ")
        ]
    output.print_lines(
        [*lines, "", f"Saved {out}, checked against the model. It needs opset {exported.opset}."]
    )


def _shape(row_shape: tuple[int, ...]) -> str:
    return f"[{', '.join(['N', *map(str, row_shape)])}]"
