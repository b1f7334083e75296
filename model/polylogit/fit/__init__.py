"""Fits softmax regression to encoded rows. It knows only numbers: no columns, files or names of classes.

`fitting.fit_rows` is the entry point. To read the rest, start with `objective`, which defines the notation.

    chunk, moments, linear           the rows, their means and deviations, and the model applied to them
    objective, block_objective       what is minimised; `text_terms` adds the prior on subwords
    solver                           the descent, with steps from `quasi_newton` and Hessians from `curvature`
    folds, validation                held-out scores, and the choice of alpha
    information, statistics          standard errors and tests
    functions, ascent                the same mathematics in its plainest form
"""
