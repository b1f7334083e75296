"""Explanations are tested on the same table, with every kind of column, as the metrics."""

from tests.model.metrics.conftest import everything, everything_file, table

__all__ = ["everything", "everything_file", "table"]
