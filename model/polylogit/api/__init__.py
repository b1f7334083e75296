"""What Python programs import from `polylogit`: `train`, `Model` and the scikit-learn estimators."""
