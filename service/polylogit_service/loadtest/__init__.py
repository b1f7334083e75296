"""`polylogit loadtest`: an open-loop load generator.

`payloads` makes the bodies. `pool` runs a `generator` in each of its processes, and they count the replies in
`request_stats`. `run` holds one rate or searches for the highest, and `html_report` draws the result.
"""
