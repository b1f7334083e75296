"""Exports a model as one graph that any ONNX runtime can score from the raw columns."""

from dataclasses import dataclass

from polylogit.errors import PolylogitError
from polylogit.exporting.standalone import TensorSpec, build_standalone
from polylogit.exporting.text_columns import subword_limitations, with_graph_texts
from polylogit.exporting.verification import verify
from polylogit.runtime.predictor import Predictor


@dataclass(frozen=True)
class Exported:
    """Describes an exported file, as `Model.export` returns it.

    `inputs` has a tensor for each column that the model uses, and `outputs` has `probabilities` and `label`.
    Each has a `name`, a `dtype`, and a `row_shape`, which is its shape after the axis of rows. An input's
    `column` is the column to feed it. `opset` is the ONNX opset that a runtime must support. `limitations`
    has a sentence for each rule of the model that the graph does not follow, or leaves to the caller.
    """

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    opset: int
    limitations: list[str]


def export(predictor: Predictor) -> tuple[bytes, Exported]:
    """Return the exported file's content, checked against the model, and a description of it."""
    try:
        exportable = with_graph_texts(predictor)
        graph = build_standalone(exportable)
        verify(graph, exportable)
    except PolylogitError as error:
        raise PolylogitError(
            "This model cannot be exported: ",
            *error.parts,
            ". Nothing was saved. polylogit itself still serves it.",
            code="not_exportable",
            column=error.column,
        ) from None
    limitations = [*graph.limitations, *subword_limitations(predictor)]
    return graph.content, Exported(graph.inputs, graph.outputs, graph.opset, limitations)
