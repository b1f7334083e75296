"""Self-contained HTML pages. `page` and `charts` know nothing of the trainer, so the service shares them."""
