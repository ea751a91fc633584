"""ONNX out, ONNX checked, ONNX played."""
