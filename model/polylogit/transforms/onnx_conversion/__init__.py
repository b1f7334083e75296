"""The steps from raw cells to terms as standard ONNX operators, for a graph that needs no polylogit."""
