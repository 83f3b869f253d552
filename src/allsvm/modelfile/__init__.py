"""Saving, loading and ONNX."""
