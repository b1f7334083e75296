"""The HTTP service for polylogit models."""
