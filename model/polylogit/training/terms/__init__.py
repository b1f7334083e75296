"""Curves and pairs: which ones a model gets, and their fit.

`search` chooses them on a `sample` of the rows, which is the same wherever the rows are held. It cuts columns
at `knots`, shortlists pairs by a quick `screening`, proposes `candidates` with smooth `priors`, and judges
`drafts` in `trials`. `choice` runs it for each fold and the final model, which `fitting` fits to all rows.
`hint` tells a linear fit whether curves would help.
"""
