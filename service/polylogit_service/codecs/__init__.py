"""The formats of bodies, which the protocols share: JSON, CSV, npy, tensors and pictures."""
