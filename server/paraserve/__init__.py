"""Paraserve: a speech recognition server on ONNX Runtime."""

__version__ = "0.1.0"
