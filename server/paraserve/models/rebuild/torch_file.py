"""Reads the tensors in a file from `torch.save`, with no PyTorch.

The file is a pickle, which may name any function. None is imported or called: the few that make up
a tensor are replaced by ours, and every other by one that does nothing.
"""

import pickle
import zipfile
from collections import OrderedDict
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paraserve.errors import SetupError
from paraserve.messages.arrays import Array
from paraserve.models.rebuild.weights import Tensors
from paraserve.runtime.lazy import register_bfloat16

_TYPES: dict[str, Any] = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": "bfloat16",
    "DoubleStorage": np.float64,
}
# Training saves the weights under one of these, beside the optimiser's state.
_WRAPPERS = "state_dict", "model_state_dict", "model", "module"


class _Tensor(NamedTuple):
    storage: Any
    """`storage`, its type's name, its file's name, and more."""
    offset: Any
    shape: Any
    strides: Any


class _Inert:
    def __init__(self, *_: object, **__: object) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """A pickle can set attributes on what this gives, so each function and class is new."""
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", _ if name in _TYPES:
                return name
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *parts: _Tensor(*parts[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
        return type("Inert", (_Inert,), {})

    def persistent_load(self, storage: Any) -> Any:
        return storage


def read_torch_file(path: Path) -> Tensors:
    """Its float tensors."""
    register_bfloat16()

    @lru_cache(1)
    def storage(name: str) -> bytes:
        return archive.read(f"{root}data/{name}")

    def read(tensor: _Tensor) -> Array:
        dtype = np.dtype(_TYPES[tensor.storage[1]])
        try:
            offset, *strides = (each * dtype.itemsize for each in (tensor.offset, *tensor.strides))
            return np.ndarray(tensor.shape, dtype, storage(tensor.storage[2]), offset, strides)
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
            raise _unreadable(path, error) from error

    try:
        archive = zipfile.ZipFile(path)
        (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(index) as file:
            saved, root = _Unpickler(file).load(), index.removesuffix("data.pkl")
        for wrapper in _WRAPPERS:
            saved = inner if isinstance(inner := saved.get(wrapper), dict) else saved
        return {
            name.removeprefix("module."): partial(read, tensor)
            for name, tensor in saved.items()
            if isinstance(tensor, _Tensor) and tensor.storage[1] in _TYPES
        }
    except Exception as error:  # A damaged pickle can raise anything.
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> SetupError:
    return SetupError(
        f"{path} is not a whole file of weights from PyTorch 1.6 or later ({error}); download or"
        " save it again."
    )
