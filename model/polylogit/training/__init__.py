"""From a user's input to a model.

`roles` says what each column is for, `survey` sums the columns up, `classes` and `kinds` decide from that
how each is encoded, `encoding` makes the solver's chunks, `doubts` and `leaks` warn, and `pipeline` runs
them in turn.
"""
