"""Saving, loading and ONNX.

`pipelines` turns a model into plain `parts` and back, and `contents` turns those into a file and
back. The command line and ONNX export work from the parts.
"""
