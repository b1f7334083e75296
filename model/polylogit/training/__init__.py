"""From a user's input to a model.

`roles` says what each column is for, `stats` sums the columns up, and `classes` and `kinds` decide from that
how each is encoded. `chunker` makes the solver's chunks, `signals` the histograms for drift, and
`description` what the file records of the fit. `data_warnings`, `leaks` and `fit_warnings` warn. `stages`
runs them, for `train`.
"""
