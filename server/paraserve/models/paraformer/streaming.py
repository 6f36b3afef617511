"""Reads a streaming Paraformer."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from paraserve.errors import SetupError
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.models.family import Family
from paraserve.models.paraformer.decoder import Decoder
from paraserve.models.paraformer.original import OriginalStreaming
from paraserve.models.paraformer.predictor import Predictor
from paraserve.models.paraformer.streaming_graph import StreamingGraph
from paraserve.models.paraformer.streaming_step import StreamingParaformer
from paraserve.models.published import Published
from paraserve.models.sanm import Encoder
from paraserve.models.store.side_files import look_up
from paraserve.runtime.layers import Network

_PUBLISHED_TAIL = 0.45
_LOOK_BACK_NOTE = (
    "trained to look back at earlier chunks (encoder_conf.pad_left is 0) but run on windows of"
    " [5, 10, 5] frames with no look-back, so its text may be less accurate than in FunASR"
)


class StreamingSource:
    def __init__(self, published: Published) -> None:
        self._published, self._front_end = published, published.front_end
        if published.is_export and len(published.exports[1].input_names) < 5:
            path = published.folder.weights[1]
            raise SetupError(f"{path} is not a streaming Paraformer's decoder.")
        predictor = published.config.get("predictor_conf") or {}
        self._tail = float(predictor.get("tail_threshold", _PUBLISHED_TAIL))
        self._note = _LOOK_BACK_NOTE if _expects_look_back(published.config) else ""

    def original(self, *, dequantised: bool) -> OriginalStreaming | None:
        if not (exports := self._published.exports):
            return None
        encoder, decoder = (each.runnable(dequantised=dequantised) for each in exports)
        return OriginalStreaming(encoder, decoder, self._front_end, self._tail, self._note)

    def description(self) -> ModelDescription:
        encoder, _, decoder = self._parts
        shape = len(decoder.layers), decoder.layers[0].fsmn.taps_before, encoder.width
        return ModelDescription(
            self._front_end.frame_rate,
            kind=ModelKind.STREAMING,
            tail=self._tail,
            state_shape=shape,
            note=self._note,
        )

    def vocabulary_size(self) -> int:
        return int(self._parts[2].output.weight.shape[1])

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        StreamingGraph(net := new_network(), self._front_end).build(*self._parts, self._tail)
        yield "step", net

    @cached_property
    def _parts(self) -> tuple[Encoder, Predictor, Decoder]:
        weights = self._published.weights
        return Encoder.read(weights), Predictor.read(weights), Decoder.read(weights, causal=True)


def _expects_look_back(config: Mapping[str, Any]) -> bool:
    """Whether none of its training chunks had frames on their left, as our windows do."""
    pad_left = look_up(config, "encoder_conf.pad_left")
    if pad_left is None:
        return config.get("encoder") == "SANMEncoderChunkOpt"  # Its default is 0.
    # There is one value for each size of chunk that training used.
    sizes = pad_left if isinstance(pad_left, list) else [pad_left]
    return all(size == "0" for size in sizes)


FAMILY = Family(
    "streaming-paraformer", ["ParaformerStreaming"], StreamingSource, StreamingParaformer
)
