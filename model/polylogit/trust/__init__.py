"""Why a prediction is what it is, and how far to rely on it. All of it runs on NumPy alone, for serving."""
