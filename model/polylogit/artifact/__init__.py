"""The model file: its ONNX graph, its metadata, and the onnxruntime session that runs it."""
