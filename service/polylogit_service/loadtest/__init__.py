"""`polylogit loadtest`: an open-loop load generator.

`rows` makes the bodies. `pool` runs a `generator` in each of its processes, and they count replies in a
`stats`. `run` holds one rate or searches for the highest, and `summary` and `report` show the outcome.
"""
