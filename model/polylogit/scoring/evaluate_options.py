"""The options of evaluation, from which `Model.evaluate` and `polylogit evaluate` derive theirs."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from polylogit.data.declared_options import GENERAL, Help
from polylogit.data.file_options import LabelledDataOptions


@dataclass(eq=False, repr=False)
class EvaluateOptions(LabelledDataOptions):
    """All the arguments of `Model.evaluate`."""

    label: Annotated[
        Any,
        Help(
            GENERAL,
            "COL",
            "The column of labels, if its name differs from that in training.",
            python="It may also be the labels themselves, as in `evaluate(X, y)`.",
        ),
    ] = None
    _: KW_ONLY
    threshold: Annotated[
        float | None,
        Help(
            GENERAL,
            "T",
            "Of two classes, predict the second at or above this probability, whatever the model stores.",
        ),
    ] = None
    cost: Annotated[
        Mapping[Any, float] | None,
        Help(
            GENERAL,
            "CLASS=NUMBER",
            "Score by these costs: what it costs to miss a row of a class, where any other costs 1. "
            "The default is the model's own.",
            repeatable=True,
            python='Give a dict, such as {"bad": 10}.',
        ),
    ] = None
    baseline: Annotated[
        Any,
        Help(
            GENERAL,
            "OLD.onnx",
            "An older model to compare this one with, on the same rows.",
            python="Give a `Model` or its path.",
        ),
    ] = None
    metric: Annotated[
        str | Sequence[str] | None,
        Help(
            GENERAL,
            "METRIC",
            "What the comparison judges: accuracy, log_loss, cost or recall:CLASS. "
            "The default is accuracy, or cost if there are costs.",
            repeatable=True,
        ),
    ] = None
    tolerance: Annotated[
        float | None,
        Help(
            GENERAL,
            "SHARE",
            "How much worse than the baseline still passes. The default of 0.01 is one point of accuracy "
            "or recall, or 1% of a log loss or a cost.",
        ),
    ] = None
