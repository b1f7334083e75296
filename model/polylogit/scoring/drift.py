"""An input's drift from a model's training. It needs no labels."""

from functools import partial

from polylogit.data.inputs import ModelInput, ParsedChunk
from polylogit.errors import DataError, PolylogitWarning, warn
from polylogit.metrics.drift import Monitor, Summary, monitor_of
from polylogit.metrics.drift_report import DriftReport
from polylogit.runtime.predictor import Predictor
from polylogit.scoring.evaluation import NoLabels
from polylogit.scoring.predictions import answer_table


def measure_drift(predictor: Predictor, rows: ModelInput) -> DriftReport | None:
    """None for a model file with no summary of its training."""
    if (monitor := monitor_of(predictor.metadata, predictor.encoder)) is None:
        return None
    summary, count = rows.pieces().reduce(partial(_summarise, predictor, monitor)) or (None, 0)
    return monitor.compare(summary, count)


def drift_alone(predictor: Predictor, unlabelled: NoLabels) -> DriftReport:
    """What can be said of an input that has no labels."""
    if (drift := measure_drift(predictor, unlabelled.input)) is None:
        raise DataError(
            *unlabelled.parts,
            " To measure drift without labels, retrain with polylogit train.",
            code=unlabelled.code,
            column=unlabelled.column,
        )
    if not drift["rows"]:
        raise unlabelled
    warning = PolylogitWarning(
        "Only drift is measured. ", *unlabelled.parts, code="only_drift", column=unlabelled.column
    )
    warn(warning, stacklevel=4)
    return drift


def _summarise(predictor: Predictor, monitor: Monitor, piece: ParsedChunk) -> tuple[Summary, int]:
    found = answer_table(predictor, piece[0])
    return monitor.summarise(found.inputs, found.probabilities), len(found.inputs)
