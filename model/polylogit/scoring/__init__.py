"""Runs a trained model on a file or a data frame: predictions, metrics, segments and the release gate."""
