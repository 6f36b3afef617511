"""Runs wav2vec2."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from paraserve import ctc
from paraserve.arrays import Floats
from paraserve.features import Stacking
from paraserve.jobs import Tokens, Utterance
from paraserve.models.candidates import split_candidates
from paraserve.models.checkpoint import Checkpoint, saved_as
from paraserve.models.family import Family, Published, Rebuilt, Traits
from paraserve.models.folder import TRANSFORMERS
from paraserve.models.wav2vec2.convolutions import (
    KERNELS,
    STRIDES,
    TILE_ROWS,
    build_convolutions,
    tiles,
)
from paraserve.models.wav2vec2.transformer import build_transformer
from paraserve.runtime import padding
from paraserve.runtime.layers import Network

# Its rows, 25 ms long and 20 ms apart, fall where every second filter-bank frame does.
_ROWS = Stacking(window=1, shift=2)
_BLANK = 0
_BASE_ARCHITECTURE = {
    "feat_extract_norm": "group",
    "do_stable_layer_norm": False,
    "conv_bias": False,
    "conv_kernel": list(KERNELS),
    "conv_stride": list(STRIDES),
    "feat_extract_activation": "gelu",
    "hidden_act": "gelu",
    "pad_token_id": _BLANK,
}


class Wav2Vec2:
    def __init__(self, parts: Rebuilt) -> None:
        self.traits = parts.traits
        self._sessions = parts.sessions
        self._device = parts.device

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]:
        return ctc.as_asked(batch, self._rows(batch), _BLANK, _ROWS.row_seconds)

    def _rows(self, batch: Sequence[Utterance]) -> list[Tokens]:
        lengths = np.array([_ROWS.count_rows(len(each.samples)) for each in batch])
        rows = padding.bucket(int(lengths.max()), self._device)
        items = [
            self._convolve(each.samples, length)
            for each, length in zip(batch, lengths, strict=True)
        ]
        feeds = {
            "features": padding.pad(items, rows),
            **padding.describe_rows("rows", lengths, rows),
        }
        outputs, _ = self._sessions["transformer"].run(feeds)
        return [Tokens(*each, np.empty(0)) for each in split_candidates(outputs, lengths)]

    def _convolve(self, samples: Floats, rows: int) -> Floats:
        count = -(-padding.bucket(rows, self._device) // TILE_ROWS)
        feeds, at_once = tiles(samples, count), count if self._device.bucketed else 1
        parts = [
            self._sessions["convolutions"].run(
                {name: feed[start : start + at_once] for name, feed in feeds.items()}
            )
            for start in range(0, count, at_once)
        ]
        return np.concatenate([tile for outputs, _ in parts for tile in outputs["rows"]])[:rows]


class Wav2Vec2Source:
    def __init__(self, published: Published) -> None:
        self._checkpoint = Checkpoint(published, "wav2vec2.")
        self._checkpoint.require(published.config, _BASE_ARCHITECTURE)

    def original(self, *, dequantised: bool) -> None:
        return None

    def traits(self) -> Traits:
        return Traits(_ROWS, exact_times=True, ctc_blank=_BLANK)

    def vocabulary_size(self) -> int:
        return int(self._checkpoint.config["vocab_size"])

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        yield "convolutions", build_convolutions(new_network(), self._checkpoint)
        yield "transformer", build_transformer(new_network(), self._checkpoint)


FAMILY = Family("wav2vec2", TRANSFORMERS, saved_as("Wav2Vec2ForCTC"), Wav2Vec2Source, Wav2Vec2)
