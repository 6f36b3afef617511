"""The few likeliest tokens at each position, which is all that leaves a graph."""

from collections.abc import Mapping

import numpy as np

from paraserve.messages.arrays import Array, Floats, Ints
from paraserve.messages.jobs import CANDIDATES
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Network


def best_candidates(net: Network, logits: Value) -> tuple[Value, Value]:
    """Their ids and scores."""
    # In fp16, CUDA's TopK writes nothing for a row of NaN, so an earlier batch's result would stay.
    log_probabilities = net.widen(net.op("LogSoftmax", logits))
    scores, ids = net.ops("TopK", [log_probabilities, [CANDIDATES]], [np.float32, np.int64])
    return ids, scores


def add_candidates(net: Network, logits: Value) -> None:
    ids, scores = best_candidates(net, logits)
    net.output("ids", ids)
    net.output("scores", scores)


def split_candidates(outputs: Mapping[str, Array], lengths: Ints) -> list[tuple[Ints, Floats]]:
    """Each item's own, from a batch's outputs."""
    items = zip(outputs["ids"], outputs["scores"], lengths, strict=True)
    return [(ids[:length], scores[:length]) for ids, scores, length in items]


def candidates_of(logits: Floats) -> tuple[Ints, Floats]:
    """The same on the host, for graphs that run as published."""
    ids = np.argpartition(-logits, range(CANDIDATES), axis=1)[:, :CANDIDATES]
    best = np.take_along_axis(logits, ids, axis=1)
    normaliser = np.log(np.exp(logits - best[:, :1]).sum(axis=1, keepdims=True)) + best[:, :1]
    return ids, best - normaliser
