"""`polylogit loadtest`: an open-loop load generator.

`rows` makes the bodies. `crew` runs a `generator` in each of its processes, and they count replies in a
`tally`. `run` holds one rate or searches for the highest, and `summary` and `report` show the outcome.
"""
