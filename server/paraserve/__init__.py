"""Paraserve: a speech recognition server for Paraformer models on ONNX Runtime."""

__version__ = "0.1.0"
