"""A loaded model. `predictor` gives probabilities, and `prediction` the labels and all else that is asked."""
