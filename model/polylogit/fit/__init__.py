"""The objective, its solvers, validation and standard errors. `fitting.fit_rows` joins them."""
