"""A model as one graph that any ONNX runtime scores from the raw columns."""

from dataclasses import dataclass

from polylogit.errors import PolylogitError
from polylogit.exporting.check import check
from polylogit.exporting.graph import Port, build
from polylogit.exporting.texts import left_out, with_graph_texts
from polylogit.runtime.predictor import Predictor


@dataclass(frozen=True)
class Exported:
    """What an exported file takes and gives, and which of the model's rules it lacks."""

    inputs: list[Port]
    outputs: list[Port]
    opset: int
    limitations: list[str]


def export(predictor: Predictor) -> tuple[bytes, Exported]:
    """The file's content, checked against the model."""
    try:
        held = with_graph_texts(predictor)
        graph = build(held)
        check(graph, held)
    except PolylogitError as error:
        raise PolylogitError(
            "This model cannot be exported: ",
            *error.parts,
            ". Nothing was saved. polylogit itself still serves it.",
            code="not_exportable",
            column=error.column,
        ) from None
    return graph.content, Exported(
        graph.inputs, graph.outputs, graph.opset, [*graph.limitations, *left_out(predictor)]
    )
