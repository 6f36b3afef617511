"""Libraries imported at first use. Each takes about a second, and a cached start needs neither."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["onnx", "register_bfloat16"]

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


def register_bfloat16() -> None:
    """Afterwards numpy knows that type by name."""
    importlib.import_module("ml_dtypes")
