"""An input's predictions as tables: the kept columns, `label`, then `p_<class>` for each class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from polylogit.features.labels import class_column
from polylogit.predictor import Prediction, Predictor
from polylogit.rows import merge
from polylogit.scoring.inputs import Input, Piece
from polylogit.scoring.unseen import ByColumn, count_unseen, warn_of_unseen
from polylogit.table import Array, Strings, Table, Values


def predict_table(predictor: Predictor, table: Table, strict: bool = False) -> tuple[Prediction, ByColumn]:
    with table.origin.locating():
        prediction = predictor.predict(table.columns, strict)
    return prediction, count_unseen(prediction.warnings, table.origin)


def probabilities(predictor: Predictor, rows: Input) -> Array:
    found = [predictor.predict([]).probabilities]
    unseen: ByColumn = {}
    for prediction, more in rows.pieces().map(lambda piece: predict_table(predictor, piece[0])):
        found.append(prediction.probabilities)
        merge(unseen, more)
    warn_of_unseen(unseen)
    return np.concatenate(found)


@dataclass(frozen=True)
class Predictions:
    predictor: Predictor
    threshold: float | None = None
    strict: bool = False

    def tables(self, rows: Input, keep: Sequence[str] = ()) -> Iterator[Table]:
        """One output row for each input row, in order, a chunk at a time."""
        self.predictor.check_threshold(self.threshold)
        kept = [rows.column(name, "--keep") for name in keep]
        unseen: ByColumn = {}
        empty = True
        for table, more in rows.pieces(kept).map(self._piece):
            merge(unseen, more)
            empty = False
            yield table
        if empty:  # still a header
            nothing = dict.fromkeys(kept, Strings([], np.empty(0, np.intp)))
            yield self._table(self.predictor.predict([]), nothing)
        warn_of_unseen(unseen)

    def _piece(self, piece: Piece) -> tuple[Table, ByColumn]:
        prediction, unseen = predict_table(self.predictor, piece[0], self.strict)
        return self._table(prediction, piece[1]), unseen

    def _table(self, prediction: Prediction, kept: dict[str, Strings]) -> Table:
        classes = self.predictor.classes
        chosen = self.predictor.decide(prediction.probabilities, self.threshold)
        columns: dict[str, Values] = {"label": class_column(classes, chosen)}
        columns |= {f"p_{name}": p for name, p in zip(classes, prediction.probabilities.T, strict=True)}
        # A kept column, such as the true label, gives way where the output has one of its name.
        return Table({f"input_{name}" if name in columns else name: kept[name] for name in kept} | columns)
