"""Files in and out.

`source` opens an input, whose `formats` yield raw Arrow chunks; `columns` has fields parse those into tables,
whatever the format. Training makes its fields from `type_counts`, and `inputs` takes a model's.
`writer` saves predictions.
"""
