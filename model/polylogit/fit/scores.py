"""Pickles of a `SoftmaxRegression` name this module."""

from polylogit.metrics.scores import Scores

__all__ = ["Scores"]
