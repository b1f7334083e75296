"""Reads files, data frames and arrays as chunks of typed columns, and writes tables.

An input takes these steps:

1. `opening` finds its files and their format, and a module of `formats` reads them as Arrow columns.
2. `source` gives those as raw chunks, to which `labelling` may add labels from a second input.
3. For training, `type_counts` counts what the cells could be, and `cell_kinds` and `column_formats` choose a
   field for each column. For a trained model, `inputs` takes the model's own fields.
4. `parsing` has the fields turn each raw chunk into a `Table`.

`writer` saves predictions.
"""
