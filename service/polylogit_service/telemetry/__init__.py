"""What the service records of its own work: counts, metrics, the drift window and the prediction log."""
