"""`onnx`, imported at first use: that takes most of a second, and a cached start never needs it."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["onnx"]

if TYPE_CHECKING:
    import onnx
    import onnx.reference
else:

    class _Onnx:
        def __getattr__(self, name: str) -> Any:
            importlib.import_module("onnx.reference")
            setattr(self, name, found := getattr(importlib.import_module("onnx"), name))
            return found

    onnx = _Onnx()
