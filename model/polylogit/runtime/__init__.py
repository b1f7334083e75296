"""A loaded model at work: `predictor` gives probabilities, and `answers` all else that is asked."""
