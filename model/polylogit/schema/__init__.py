"""What callers send to a model, and the one way that rows of any shape are matched to it.

A `Schema` is a model's `fields`. Its `bind` gives `Bound` rows, or a RowError that names the cell at fault.
Names, positions, missing cells and the spellings of a value are settled here and nowhere else.
"""
