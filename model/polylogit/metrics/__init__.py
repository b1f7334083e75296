"""Quality, coverage and drift, as summaries that merge. They need only NumPy, so the service may use them."""
