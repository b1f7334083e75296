"""Quality, uncertainty and drift, as summaries that merge. They need only NumPy, so a server can use them."""
