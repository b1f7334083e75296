"""Pickles of a `Model` name this module."""

from polylogit.runtime.predictor import Predictor

__all__ = ["Predictor"]
