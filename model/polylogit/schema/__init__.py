"""What callers send to a model, and how rows of any shape are matched to it.

A `Schema` holds a model's fields. Its `validate` returns a `ValidatedBatch`, or raises a RowError that names
the wrong cell. Names, positions, missing cells and the spellings of a value are settled only here.
"""
