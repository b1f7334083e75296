"""Pickles of a `SoftmaxRegression` name this module."""

from polylogit.estimator import SoftmaxRegression, _Saved

__all__ = ["SoftmaxRegression", "_Saved"]
