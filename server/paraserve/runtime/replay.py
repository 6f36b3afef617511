"""CUDA graph replay: one launch in place of a thousand, for shapes recorded at start.

A replay ignores its binding and checks nothing. So each shape has buffers of its own, and every
input is overwritten before each replay. On the CPU the same buffers feed an ordinary run.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from paraserve.errors import InferenceError
from paraserve.runtime.session import Feeds, Outputs, Resident, Session, open_session


@dataclass(frozen=True)
class _Recording:
    binding: Any
    options: Any
    inputs: dict[str, Resident]
    outputs: dict[str, Resident]


class ReplaySession:
    """For one thread only. A kept output lasts until the next run of the same shape."""

    def __init__(self, graph: Path, plain: Session) -> None:
        self.recording = True
        """Whether new shapes are recorded. No other thread may use the device while they are."""
        self._graph = graph
        self._plain = plain
        self._recordings: dict[tuple[object, ...], _Recording] = {}

    def run(
        self, feeds: Feeds, keep: tuple[str, ...] = (), into: Mapping[str, Resident] | None = None
    ) -> Outputs:
        into, given = into or {}, {name: feeds[name] for name in self._plain.input_names}
        key = (
            *(feed if isinstance(feed, Resident) else feed.shape for feed in given.values()),
            *into.values(),
        )
        if key not in self._recordings and not self.recording:
            return self._plain.run(feeds, keep, into)
        try:
            if key not in self._recordings:
                self._recordings[key] = self._record(given, keep, into)
            recording = self._recordings[key]
            for name, feed in given.items():
                if not isinstance(feed, Resident):
                    recording.inputs[name].value.update_inplace(np.ascontiguousarray(feed))
            self._session.run_with_iobinding(recording.binding, recording.options)
            on_host = recording.outputs.keys() - {*keep, *into}
            results = {name: recording.outputs[name].value.numpy().copy() for name in on_host}
        except Exception as error:  # Its exception classes share no base.
            raise InferenceError(f"the model failed to run: {error}") from error
        return results, {name: recording.outputs[name] for name in keep}

    @cached_property
    def _session(self) -> Any:
        return open_session(self._graph, self._plain.device, capture=True)

    def _record(
        self, feeds: Feeds, keep: tuple[str, ...], into: Mapping[str, Resident]
    ) -> _Recording:
        def buffer(feed: Any) -> Resident:
            return (
                feed
                if isinstance(feed, Resident)
                else Resident.holding(feed.copy(), self._plain.device)
            )

        on_host, kept = self._plain.run(feeds, keep, into)  # For the outputs' shapes.
        examples = on_host | {name: each.value.numpy() for name, each in kept.items()} | dict(into)
        inputs = {name: buffer(feed) for name, feed in feeds.items()}
        outputs = {name: buffer(example) for name, example in examples.items()}
        binding, options = self._session.io_binding(), ort.RunOptions()
        for name, tensor in inputs.items():
            binding.bind_ortvalue_input(name, tensor.value)
        for name, tensor in outputs.items():
            binding.bind_ortvalue_output(name, tensor.value)
        options.add_run_config_entry("gpu_graph_id", str(len(self._recordings) + 1))
        return _Recording(binding, options, inputs, outputs)
