"""The models being served: which files there are, loading and swapping them, and what each costs to run."""
