"""`polylogit decide`."""

from typing import Annotated

from polylogit.cli.options import Cost, ModelPath, Threshold, costs_by_class, option
from polylogit.files import MODEL_FILE, check_writable


def decide(
    model: ModelPath,
    *,
    out: Annotated[str, option("", "NEW.onnx", "The model file to write.")],
    threshold: Threshold = None,
    cost: Cost = None,
) -> None:
    """Store a new threshold or costs, without retraining. With neither, the likeliest class wins."""
    from polylogit.cli import output, summary
    from polylogit.model import Model

    check_writable(out, inputs=[model], kind=MODEL_FILE)
    decided = Model.load(model).decide(threshold=threshold, cost=costs_by_class(cost))
    decided.save(out)
    output.print_lines([*output.aligned([summary.rule(decided.predictor.metadata)]), "", f"Saved {out}"])
