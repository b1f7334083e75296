"""A trained model put to a file or a data frame: `inputs` reads it, for `predictions` or `evaluation`."""
