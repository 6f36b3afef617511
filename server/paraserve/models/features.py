"""Samples to model input: filter bank, low frame rate (LFR) and normalisation (CMVN).

The steps are nodes at the head of the encoder's graph, so they run on its device without the GIL.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paraserve.messages.arrays import Array, Floats, Ints
from paraserve.messages.frames import HOP_SAMPLES, MEL_FRAME_SAMPLES, LowFrameRate, count_mel_frames
from paraserve.models import fbank
from paraserve.runtime import padding
from paraserve.runtime.device import Device, cpu
from paraserve.runtime.graph import Graph, Value
from paraserve.runtime.session import Session

_HOPS_PER_MEL_FRAME = -(-MEL_FRAME_SAMPLES // HOP_SAMPLES)


@dataclass(frozen=True)
class FrontEnd:
    frame_rate: LowFrameRate
    neg_mean: Floats
    inv_stddev: Floats

    @property
    def width(self) -> int:
        return len(self.neg_mean)


def feature_feeds(
    rate: LowFrameRate,
    excerpts: Sequence[Floats],
    padded_frames: int,
    device: Device | None = None,
    first_frames: Ints | None = None,
) -> tuple[dict[str, Array], Ints]:
    """Returns the feeds for `add_features`, and how many frames each excerpt has.

    Each excerpt starts at the `first_sample` of its first frame, which may be negative.
    """
    firsts = np.zeros(len(excerpts), np.int64) if first_frames is None else first_frames
    first_mel_frames = np.maximum(0, firsts * rate.shift - rate.reach)
    mel_counts = np.array([count_mel_frames(len(excerpt)) for excerpt in excerpts])
    frames = firsts[:, None] + np.arange(padded_frames)
    real = frames * rate.shift < (first_mel_frames + mel_counts)[:, None]

    padded_mel_frames = (padded_frames - 1) * rate.shift + rate.window
    mel_frames = (frames * rate.shift - rate.reach - first_mel_frames[:, None])[..., None]
    mel_frames = (mel_frames + np.arange(rate.window)).clip(0, mel_counts[:, None, None] - 1)
    mel_frames += padded_mel_frames * np.arange(len(excerpts))[:, None, None]
    hops = padded_mel_frames + _HOPS_PER_MEL_FRAME - 1
    samples = padding.pad(excerpts, hops * HOP_SAMPLES, device)
    feeds = {
        "samples": samples.reshape(len(excerpts), hops, HOP_SAMPLES),
        "mel_frames": mel_frames,
        "positions": np.where(real, frames + 1, 0).astype(np.float32)[..., None],
    }
    return feeds, real.sum(axis=1)


def add_features(graph: Graph, front_end: FrontEnd, mel_index: Value | None = None) -> Value:
    """Adds the inputs `samples` and, unless given, `mel_frames`; returns normalised frames.

    A frame gathers only mel frames of its own item, so padding never reaches it.
    """
    frame_rate = front_end.frame_rate
    hops = graph.input("samples", np.float32, "batch", "hops", HOP_SAMPLES)
    mel_index = mel_index or graph.input(
        "mel_frames", np.int64, "batch", "stacks", frame_rate.window
    )
    energies = add_mel_energies(graph, hops, fbank.spectrum_basis(), fbank.mel_filters())
    log_mel = add_logarithm(graph, graph.math("Max", energies, fbank.ENERGY_FLOOR))
    log_mel = graph.op("Reshape", log_mel, [-1, fbank.MEL_BINS])
    frames = graph.op("Reshape", graph.op("Gather", log_mel, mel_index), [0, 0, front_end.width])
    return graph.math("Mul", graph.math("Add", frames, front_end.neg_mean), front_end.inv_stddev)


def add_mel_energies(graph: Graph, hops: Value, basis: Floats, filters: Floats) -> Value:
    """A mel frame starts at each of `hops` but the last two."""
    rest = graph.slice(hops, 2, 0, MEL_FRAME_SAMPLES % HOP_SAMPLES)
    parts = graph.slice(hops, 1, 0, -2), graph.slice(hops, 1, 1, -1), graph.slice(rest, 1, 2)
    spectrum = graph.math("MatMul", graph.op("Concat", *parts, axis=2), basis)
    power = graph.op("Add", *graph.split(graph.op("Mul", spectrum, spectrum), 2))
    return graph.math("MatMul", power, filters)


def add_logarithm(graph: Graph, x: Value) -> Value:
    """In fp32, the last bit of a logarithm depends on where threads divide the tensor."""
    return graph.cast(graph.op("Log", graph.cast(x, np.float64)), np.float32)


def add_positions(
    graph: Graph, frames: Value, input_width: int, model_width: int, positions: Value | None = None
) -> Value:
    """Adds the input `positions` unless given; returns the frames scaled and position-encoded.

    Positions count from 1. A frame at position 0 is padding, and becomes zero.
    """
    positions = positions or graph.input("positions", np.float32, "batch", "frames", 1)
    angles = graph.math("Mul", positions, 1e4 ** -np.linspace(0, 1, input_width // 2))
    encoding = graph.op("Concat", graph.op("Sin", angles), graph.op("Cos", angles), axis=2)
    frames = graph.op("Add", graph.math("Mul", frames, model_width**0.5), encoding)
    return graph.keep(frames, graph.ops("Greater", [positions, np.float32(0)], [np.bool_])[0])


def positions_of(mask: Array) -> Array:
    """The feed for `add_positions`, for items that start at their first frame."""
    return mask * np.arange(1, mask.shape[1] + 1, dtype=np.float32)[:, None]


def feature_session(front_end: FrontEnd, positions_for_width: int = 0) -> Session:
    """The front end alone, for graphs that run as published. Its output is `features`."""
    graph = Graph()
    features = add_features(graph, front_end)
    if positions_for_width:
        features = add_positions(graph, features, front_end.width, positions_for_width)
    graph.output("features", features)
    return Session(graph.serialise(), cpu())
