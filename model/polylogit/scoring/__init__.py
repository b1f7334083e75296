"""A trained model put to a file or a data frame: its `predictions`, `evaluation` and `drift`."""
