"""An input's predictions as tables: the kept columns, `label`, `p_<class>`, then what options add."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from polylogit.features.labels import class_column
from polylogit.predictor import Prediction, Predictor
from polylogit.rows import merge
from polylogit.scoring.inputs import Input, Piece
from polylogit.scoring.unseen import ByColumn, count_unseen, warn_of_unseen
from polylogit.table import Strings, Table, Values
from polylogit.trust.coverage import cutoff, label_sets


def predict_table(predictor: Predictor, table: Table, strict: bool = False) -> tuple[Prediction, ByColumn]:
    with table.origin.locating():
        prediction = predictor.predict(table.columns, strict)
    return prediction, count_unseen(prediction.warnings, table.origin)


def in_chunks(predictor: Predictor, rows: Input) -> Iterator[Prediction]:
    unseen: ByColumn = {}
    for prediction, more in rows.pieces().map(lambda piece: predict_table(predictor, piece[0])):
        yield prediction
        merge(unseen, more)
    warn_of_unseen(unseen)


@dataclass(frozen=True)
class Predictions:
    predictor: Predictor
    threshold: float | None = None
    strict: bool = False
    coverage: float | None = None
    explain: int | None = None
    toward: str | None = None

    def tables(self, rows: Input, keep: Sequence[str] = ()) -> Iterator[Table]:
        """One output row for each input row, in order, a chunk at a time."""
        self.predictor.check_threshold(self.threshold)
        kept = [rows.column(name, "--keep") for name in keep]
        # Made first, so that an option which the model cannot meet is refused before any row is read.
        header = self._table(
            self.predictor.predict([]), dict.fromkeys(kept, Strings([], np.empty(0, np.intp)))
        )
        unseen: ByColumn = {}
        empty = True
        for table, more in rows.pieces(kept).map(self._piece):
            merge(unseen, more)
            empty = False
            yield table
        if empty:
            yield header
        warn_of_unseen(unseen)

    def _piece(self, piece: Piece) -> tuple[Table, ByColumn]:
        prediction, unseen = predict_table(self.predictor, piece[0], self.strict)
        return self._table(prediction, piece[1]), unseen

    def _table(self, prediction: Prediction, kept: dict[str, Strings]) -> Table:
        classes = self.predictor.classes
        chosen = self.predictor.decide(prediction.probabilities, self.threshold)
        columns: dict[str, Values] = {"label": class_column(classes, chosen)}
        columns |= {f"p_{name}": p for name, p in zip(classes, prediction.probabilities.T, strict=True)}
        if self.coverage is not None:
            least = cutoff(self.predictor.metadata.coverage, self.coverage)
            columns["set"] = _as_json(label_sets(classes, prediction.probabilities, chosen, least))
        if self.explain is not None or self.toward is not None:
            columns |= self.predictor.explainer.columns(
                prediction.features, chosen, self.explain, self.toward
            )
        # A kept column, such as the true label, gives way where the output has one of its name.
        return Table({f"input_{name}" if name in columns else name: kept[name] for name in kept} | columns)


def _as_json(sets: list[list[Any]]) -> Strings:
    """JSON, since any separator could also be part of a label."""
    levels: dict[bytes, int] = {}
    codes = [levels.setdefault(orjson.dumps(labels), len(levels)) for labels in sets]
    return Strings([level.decode() for level in levels], np.array(codes, np.intp))
