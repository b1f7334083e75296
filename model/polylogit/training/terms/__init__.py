"""Chooses and fits curves and pairs. A curve is a spline of one column, and a pair an interaction of two.

`search` chooses them on a `search_sample` of the rows, which is the same wherever the rows are held. It
places `knots`, proposes `candidate_blocks` with smooth `priors`, and judges each `candidate_model` in
`trials`. `choice` runs the search for each fold and for the final model, which `candidate_fit` fits to all
the rows. `monotone` and `main_effects` deal with constrained columns.
"""
