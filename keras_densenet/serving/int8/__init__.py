"""Export in 8 bits: calibration data, the rewriting of an ONNX graph, and the check of the result."""
