"""What the model multiplies: one module for each kind of term, and the `Featurizer` that joins them.

Each of those modules has a `Transform`, and the column that a model file stores of it. `featurizer` lists the
columns. Their field names are keys of the model file, so they cannot be renamed.
"""
