"""The formats of bodies, which protocols share: JSON, CSV, npy, tensors and compression."""
