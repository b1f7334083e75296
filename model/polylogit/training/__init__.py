"""From a user's input to a model.

`roles` says what each column is for, `survey` sums the columns up, `kinds` decides from that how each is
encoded, `encoding` makes the solver's chunks, and `pipeline` runs them in turn.
"""
