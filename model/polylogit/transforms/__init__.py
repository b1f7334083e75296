"""What the model multiplies: one module for each kind of term, and the `Encoder` that lays them side by side.

Each module has a `Transform`, and the `Column` that a model file stores of it. `columns` lists them.
"""
