"""An input's drift from a model's training. It needs no labels."""

import warnings
from functools import partial
from typing import Any

from polylogit.errors import DataError, PolylogitWarning
from polylogit.predictor import Predictor
from polylogit.scoring.evaluation import NoLabels
from polylogit.scoring.inputs import Input, Piece
from polylogit.scoring.predictions import predict_table
from polylogit.trust.drift import Monitor, Summary


def measure_drift(predictor: Predictor, rows: Input) -> dict[str, Any] | None:
    """None for a model file with no summary of its training."""
    if predictor.metadata.drift is None:
        return None
    monitor = Monitor(predictor)
    summary, count = rows.pieces().reduce(partial(_summarise, predictor, monitor)) or (None, 0)
    return monitor.compare(summary, count)


def drift_alone(predictor: Predictor, unlabelled: NoLabels) -> dict[str, Any]:
    """What can be said of an input that has no labels."""
    if (drift := measure_drift(predictor, unlabelled.input)) is None:
        raise DataError(f"{unlabelled} To measure drift without labels, retrain with polylogit train.")
    if not drift["rows"]:
        raise unlabelled
    warnings.warn(f"Only drift is measured. {unlabelled}", PolylogitWarning, stacklevel=2)
    rows = drift["rows"]
    return {"rows": rows, "accuracy": None, "log_loss": None, "unlabelled_rows": rows, "drift": drift}


def _summarise(predictor: Predictor, monitor: Monitor, piece: Piece) -> tuple[Summary, int]:
    table = piece[0]
    return monitor.summarise(table.columns, predict_table(predictor, table)[0]), len(table)
