"""Samples to model input: filter bank, low frame rate (LFR) and normalisation (CMVN).

The steps are nodes at the head of the encoder's graph, so they run on its device without the GIL.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paraserve import fbank
from paraserve.arrays import SAMPLE_RATE, Array, Floats, Ints
from paraserve.runtime import padding
from paraserve.runtime.device import cpu
from paraserve.runtime.graph import Graph, Value
from paraserve.runtime.session import Session

_HOPS_A_FRAME = -(-fbank.FRAME_SAMPLES // fbank.HOP_SAMPLES)


@dataclass(frozen=True)
class Stacking:
    """Low frame rate: row i stacks `window` frames, centred on frame `shift` * i."""

    window: int = 7
    shift: int = 6
    centred: bool = False
    """Whether there is a frame around each hop, instead of only those that fit in the audio."""

    @property
    def width(self) -> int:
        return self.window * fbank.MEL_BINS

    @property
    def row_seconds(self) -> float:
        return self.shift * fbank.HOP_SAMPLES / SAMPLE_RATE

    def count_rows(self, num_samples: int) -> int:
        hops = num_samples // fbank.HOP_SAMPLES
        return -(-(hops if self.centred else fbank.count_frames(num_samples)) // self.shift)

    def first_sample(self, row: int) -> int:
        """The first sample that `row` reads."""
        return max(0, row * self.shift - self._reach) * fbank.HOP_SAMPLES

    def end_sample(self, row: int) -> int:
        """One past the last sample that `row` reads."""
        last_frame = row * self.shift - self._reach + self.window - 1
        return last_frame * fbank.HOP_SAMPLES + fbank.FRAME_SAMPLES

    def batch(
        self, excerpts: Sequence[Floats], first_rows: Sequence[int], padded_rows: int
    ) -> tuple[dict[str, Array], Ints]:
        """Returns the feeds for `add_features`, and how many rows each excerpt has.

        Each excerpt starts at the `first_sample` of its first row, which may be negative.
        """
        first_frames = np.array([self.first_sample(row) for row in first_rows]) // fbank.HOP_SAMPLES
        frame_counts = np.array([fbank.count_frames(len(excerpt)) for excerpt in excerpts])
        rows = np.array(first_rows)[:, None] + np.arange(padded_rows)
        real = rows * self.shift < (first_frames + frame_counts)[:, None]

        padded_frames = (padded_rows - 1) * self.shift + self.window
        frames = (rows * self.shift - self._reach - first_frames[:, None])[..., None]
        frames = (frames + np.arange(self.window)).clip(0, frame_counts[:, None, None] - 1)
        frames += padded_frames * np.arange(len(excerpts))[:, None, None]
        hops = padded_frames + _HOPS_A_FRAME - 1
        samples = padding.pad(excerpts, hops * fbank.HOP_SAMPLES)
        feeds = {
            "samples": samples.reshape(len(excerpts), hops, fbank.HOP_SAMPLES),
            "frames": frames,
            "positions": np.where(real, rows + 1, 0).astype(np.float32)[..., None],
        }
        return feeds, real.sum(axis=1)

    @property
    def _reach(self) -> int:
        return (self.window - 1) // 2


@dataclass(frozen=True)
class FrontEnd:
    stacking: Stacking
    neg_mean: Floats
    inv_stddev: Floats


def add_features(graph: Graph, front_end: FrontEnd) -> Value:
    """Adds the inputs `samples` and `frames`; returns normalised rows.

    A row gathers only frames of its own item, so padding never reaches it.
    """
    stacking = front_end.stacking
    hops = graph.input("samples", np.float32, "batch", "hops", fbank.HOP_SAMPLES)
    frame_index = graph.input("frames", np.int64, "batch", "stacks", stacking.window)
    energies = add_mel_energies(graph, hops, fbank.spectrum_basis(), fbank.mel_filters())
    log_mel = add_logarithm(graph, graph.math("Max", energies, fbank.ENERGY_FLOOR))
    log_mel = graph.op("Reshape", log_mel, [-1, fbank.MEL_BINS])
    rows = graph.op("Reshape", graph.op("Gather", log_mel, frame_index), [0, 0, stacking.width])
    return graph.math("Mul", graph.math("Add", rows, front_end.neg_mean), front_end.inv_stddev)


def add_mel_energies(graph: Graph, hops: Value, basis: Floats, filters: Floats) -> Value:
    """A frame starts at each of `hops` but the last two."""
    rest = graph.slice(hops, 2, 0, fbank.FRAME_SAMPLES % fbank.HOP_SAMPLES)
    parts = graph.slice(hops, 1, 0, -2), graph.slice(hops, 1, 1, -1), graph.slice(rest, 1, 2)
    spectrum = graph.math("MatMul", graph.op("Concat", *parts, axis=2), basis)
    power = graph.op("Add", *graph.split(graph.op("Mul", spectrum, spectrum), 2))
    return graph.math("MatMul", power, filters)


def add_logarithm(graph: Graph, x: Value) -> Value:
    """In fp32, the last bit of a logarithm depends on where threads divide the tensor."""
    return graph.cast(graph.op("Log", graph.cast(x, np.float64)), np.float32)


def add_positions(graph: Graph, rows: Value, input_width: int, model_width: int) -> Value:
    """Adds the input `positions`; returns the rows scaled and position-encoded.

    Positions count from 1. Rows at none, before a stream's start or after an item's end, are zero.
    """
    positions = graph.input("positions", np.float32, "batch", "rows", 1)
    angles = graph.math("Mul", positions, 1e4 ** -np.linspace(0, 1, input_width // 2))
    encoding = graph.op("Concat", graph.op("Sin", angles), graph.op("Cos", angles), axis=2)
    rows = graph.op("Add", graph.math("Mul", rows, model_width**0.5), encoding)
    return graph.keep(rows, graph.ops("Greater", [positions, np.float32(0)], [np.bool_])[0])


def positions_of(mask: Array) -> Array:
    """The feed for `add_positions`, for items that start at their first row."""
    return mask * np.arange(1, mask.shape[1] + 1, dtype=np.float32)[:, None]


def feature_session(front_end: FrontEnd, positions_for_width: int = 0) -> Session:
    """The front end alone, for graphs that run as published. Its output is `features`."""
    graph = Graph()
    features = add_features(graph, front_end)
    if positions_for_width:
        features = add_positions(graph, features, front_end.stacking.width, positions_for_width)
    graph.output("features", features)
    return Session(graph.serialise(), cpu())
