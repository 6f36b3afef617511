"""Reads a streaming Paraformer."""

from collections.abc import Callable, Iterator
from functools import cached_property

from paraserve.errors import SetupError
from paraserve.messages.description import ModelDescription
from paraserve.models.family import Family, Published
from paraserve.models.paraformer.decoder import Decoder
from paraserve.models.paraformer.original import OriginalStreaming
from paraserve.models.paraformer.predictor import Predictor
from paraserve.models.paraformer.streaming_graph import StreamingGraph
from paraserve.models.paraformer.streaming_step import StreamingParaformer
from paraserve.models.rebuild.export import Export
from paraserve.models.sanm import Encoder
from paraserve.models.store.folder import TWO_GRAPHS
from paraserve.models.store.side_files import read_config, read_front_end
from paraserve.runtime.layers import Network

_PUBLISHED_TAIL = 0.45


class StreamingSource:
    def __init__(self, published: Published) -> None:
        folder = published.folder
        self._encoder, self._decoder = published.export, Export(folder.weights[1])
        if len(self._decoder.input_names) < 5:
            raise SetupError(f"{folder.weights[1]} is not a streaming Paraformer's decoder.")
        self._front_end = read_front_end(folder.path, self._encoder.metadata)
        predictor = read_config(folder.path).get("predictor_conf") or {}
        self._tail = float(predictor.get("tail_threshold", _PUBLISHED_TAIL))

    def original(self, *, dequantised: bool) -> OriginalStreaming:
        encoder, decoder = (
            each.runnable(dequantised=dequantised) for each in (self._encoder, self._decoder)
        )
        return OriginalStreaming(encoder, decoder, self._front_end, self._tail)

    def description(self) -> ModelDescription:
        encoder, _, decoder = self._parts
        shape = len(decoder.layers), decoder.layers[0].fsmn.taps_before, encoder.width
        return ModelDescription(
            self._front_end.frame_rate, streaming=True, tail=self._tail, state_shape=shape
        )

    def vocabulary_size(self) -> int:
        return int(self._parts[2].output.weight.shape[1])

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        StreamingGraph(net := new_network(), self._front_end).build(*self._parts, self._tail)
        yield "step", net

    @cached_property
    def _parts(self) -> tuple[Encoder, Predictor, Decoder]:
        prefix = "" if self._encoder.has("cif_conv1d") else "predictor/"
        return (
            Encoder.read(self._encoder),
            Predictor.read(self._encoder, prefix),
            Decoder.read(self._decoder, causal=True),
        )


def _matches(published: Published) -> bool:
    return len(published.export.output_names) == 3


FAMILY = Family("streaming-paraformer", TWO_GRAPHS, _matches, StreamingSource, StreamingParaformer)
