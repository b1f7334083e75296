"""Columns, and how each becomes the numbers that the model multiplies."""
