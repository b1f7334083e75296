"""From a user's input to a model.

`roles` says what each column is for, `survey` sums the columns up, and `classes` and `kinds` decide from that
how each is encoded. `encoding` makes the solver's chunks, `signals` the histograms for drift, `doubts` and
`leaks` warn, and `description` is what the file records of the fit. `stages` runs them, for `train`.
"""
