"""Files in and out.

`source` opens an input, whose `formats` yield raw Arrow chunks; `columns` types those into tables,
reading `cells` by one set of rules whatever the format; `inputs` reads it for a model, and
`writer` saves predictions.
"""
