"""Typed values and tables of them, and how numbers, dates and missing values are written as text."""
