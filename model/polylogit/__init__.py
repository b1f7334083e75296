"""Softmax regression, from a labelled file to one ONNX model."""
