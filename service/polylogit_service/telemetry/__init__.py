"""What the service records of its own work: counts, metrics, drift, quality and the prediction log."""
