"""Runs wav2vec2."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from paraserve.messages import ctc
from paraserve.messages.arrays import Floats
from paraserve.messages.description import ModelDescription
from paraserve.messages.frames import LowFrameRate
from paraserve.messages.jobs import Tokens, Utterance
from paraserve.models.candidates import split_candidates
from paraserve.models.family import Family, Rebuilt
from paraserve.models.published import Published
from paraserve.models.rebuild.checkpoint import Checkpoint
from paraserve.models.wav2vec2.convolutions import (
    KERNELS,
    STRIDES,
    TILE_FRAMES,
    build_convolutions,
    tiles,
)
from paraserve.models.wav2vec2.transformer import build_transformer
from paraserve.runtime import padding
from paraserve.runtime.layers import Network

# Its frames, 25 ms long and 20 ms apart, fall where every second filter-bank frame does.
_FRAME_RATE = LowFrameRate(window=1, shift=2)
_BASE_ARCHITECTURE = {
    "feat_extract_norm": "group",
    "do_stable_layer_norm": False,
    "conv_bias": False,
    "conv_kernel": list(KERNELS),
    "conv_stride": list(STRIDES),
    "feat_extract_activation": "gelu",
    "hidden_act": "gelu",
}


class Wav2Vec2:
    def __init__(self, parts: Rebuilt) -> None:
        self.description = parts.description
        self._sessions = parts.sessions
        self._device = parts.device

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]:
        blank = self.description.ctc_blank or 0
        return ctc.as_asked(batch, self._frames(batch), blank, _FRAME_RATE.frame_seconds)

    def _frames(self, batch: Sequence[Utterance]) -> list[Tokens]:
        lengths = np.array([_FRAME_RATE.count_frames(len(each.samples)) for each in batch])
        frames = padding.bucket(int(lengths.max()), self._device)
        items = [
            self._convolve(each.samples, length)
            for each, length in zip(batch, lengths, strict=True)
        ]
        feeds = {
            "features": padding.pad(items, frames),
            **padding.describe_rows("frames", lengths, frames),
        }
        outputs, _ = self._sessions["transformer"].run(feeds)
        return [Tokens(*each, np.empty(0)) for each in split_candidates(outputs, lengths)]

    def _convolve(self, samples: Floats, frames: int) -> Floats:
        count = -(-padding.bucket(frames, self._device) // TILE_FRAMES)
        feeds, at_once = tiles(samples, count), count if self._device.bucketed else 1
        parts = [
            self._sessions["convolutions"].run(
                {name: feed[start : start + at_once] for name, feed in feeds.items()}
            )
            for start in range(0, count, at_once)
        ]
        return np.concatenate([tile for outputs, _ in parts for tile in outputs["frames"]])[:frames]


class Wav2Vec2Source:
    def __init__(self, published: Published) -> None:
        self._checkpoint = Checkpoint(published, "wav2vec2.")
        self._checkpoint.require(published.config, _BASE_ARCHITECTURE)

    def original(self, *, dequantised: bool) -> None:
        return None

    def description(self) -> ModelDescription:
        # It normalises all of its input alike, which suits neither of two unlike voices.
        return ModelDescription(
            _FRAME_RATE,
            exact_times=True,
            ctc_blank=self._checkpoint.config.get("pad_token_id", 0),
            takes_several_turns=False,
        )

    def vocabulary_size(self) -> int:
        return int(self._checkpoint.config["vocab_size"])

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        yield "convolutions", build_convolutions(new_network(), self._checkpoint)
        yield "transformer", build_transformer(new_network(), self._checkpoint)


FAMILY = Family("wav2vec2", ["Wav2Vec2ForCTC"], Wav2Vec2Source, Wav2Vec2)
