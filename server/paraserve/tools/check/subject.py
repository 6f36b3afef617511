"""The graph under test: runs it, and looks inside where it fails or differs."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from paraserve.errors import InferenceError, SetupError
from paraserve.messages.arrays import Array
from paraserve.runtime.device import Device
from paraserve.runtime.stock import StockSession
from paraserve.tools.check.inputs import Inputs, Sizes

_NODE = re.compile(r"Name:'([^']+)'|Node \(([^)]+)\)|node name: ([^)]+)\)")
# ONNX Runtime's messages lead with its own source files and C++ signatures.
_PREAMBLE = re.compile(
    r"^.*(Status Message: |Error\] |\] : \d+ : \w+ : )|^\S+:\d+ .*?\)( const)?( \[with.*?\])? ",
    re.S,
)


class Subject:
    def __init__(self, path: Path, device: Device, values: Mapping[str, float]) -> None:
        try:
            self._model = onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError:
            self._model = onnx.ModelProto()
        graph = self._model.graph
        if not graph.node:
            raise SetupError(f"{path} is not a whole ONNX file.")
        for index, node in enumerate(graph.node):
            node.name = node.name or f"{node.op_type}_{index}"
        self.device, self._folder = device, path.absolute().parent
        self.inputs = Inputs(graph, values)
        self.nodes = {node.name: node for node in graph.node}
        self.producers = {name: node for node in graph.node for name in node.output}
        self._errors: dict[tuple[int, ...], str] = {}
        self._partial: dict[tuple[str, ...], StockSession] = {}

    def open(self, *, optimised: bool = True) -> StockSession:
        graph = self._model.SerializeToString()
        return StockSession(graph, self._folder, self.device, optimised=optimised)

    def works(self, sizes: Sizes) -> bool:
        return not self.error(sizes)

    def error(self, sizes: Sizes) -> str:
        key = tuple(sizes[name] for name in self.inputs.dimensions)
        if key not in self._errors:
            self._errors[key] = _error_of(self._session, self.inputs.make(sizes))
        return self._errors[key]

    def failure(self, sizes: Sizes) -> tuple[onnx.NodeProto | None, str]:
        """The node that fails, and why. Optimisers rename nodes, so this runs without them."""
        error = _error_of(self._unoptimised, self.inputs.make(sizes)) or self.error(sizes)
        names = (name for groups in _NODE.findall(error) for name in groups)
        return next((self.nodes[name] for name in names if name in self.nodes), None), plain(error)

    def values(self, names: Iterable[str], feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Tensors from inside the graph. Only the nodes that they need are run."""
        if (wanted := tuple(dict.fromkeys(filter(None, names)))) not in self._partial:
            self._partial[wanted] = self._open_part(wanted)
        return self._partial[wanted].run(feeds)

    def input_names(self, node: onnx.NodeProto) -> list[str]:
        """What the operator's definition calls each of the node's inputs."""
        version = next(
            each.version for each in self._model.opset_import if each.domain == node.domain
        )
        if not onnx.defs.has(node.op_type, version, node.domain):
            return []
        return [
            each.name for each in onnx.defs.get_schema(node.op_type, version, node.domain).inputs
        ]

    @cached_property
    def _session(self) -> StockSession | str:
        return self._try_to_open(optimised=True)

    @cached_property
    def _unoptimised(self) -> StockSession | str:
        return self._try_to_open(optimised=False)

    def _try_to_open(self, *, optimised: bool) -> StockSession | str:
        try:
            return self.open(optimised=optimised)
        except InferenceError as error:
            return str(error)

    def _open_part(self, outputs: tuple[str, ...]) -> StockSession:
        part, needed, kept = onnx.ModelProto(), set(outputs), []
        for node in reversed(self._model.graph.node):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(reads(node))
        part.CopyFrom(self._model)
        del part.graph.node[:], part.graph.output[:], part.graph.value_info[:]
        part.graph.node.extend(reversed(kept))
        part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return StockSession(part.SerializeToString(), self._folder, self.device, optimised=False)


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and whatever the bodies of its loops and branches read."""
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in reads(each))]


def plain(error: str) -> str:
    while (shorter := _PREAMBLE.sub("", error, 1)) != error:
        error = shorter
    return " ".join(error.split()).rstrip(".")


def _error_of(session: StockSession | str, feeds: Mapping[str, Array]) -> str:
    if isinstance(session, str):
        return session
    try:
        session.run(feeds)
    except InferenceError as error:
        return str(error)
    return ""
