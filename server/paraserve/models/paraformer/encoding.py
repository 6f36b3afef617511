"""The first graph of both kinds of Paraformer: samples in, hidden states and CIF weights out."""

from collections.abc import Sequence
from dataclasses import dataclass

from paraserve.messages.arrays import Array, Floats, Ints
from paraserve.messages.frames import LowFrameRate
from paraserve.models.features import FrontEnd, add_features, add_positions, feature_feeds
from paraserve.models.paraformer.predictor import Predictor
from paraserve.models.sanm import Encoder
from paraserve.runtime import padding
from paraserve.runtime.layers import Network
from paraserve.runtime.session import GraphRunner, Resident


@dataclass(frozen=True)
class Encoded:
    feeds: dict[str, Array | Resident]
    """The hidden states and their lengths, for the graphs that follow."""
    lengths: Ints
    weights: Floats
    """[batch, frames], zero past each length."""


def build_encoder(
    net: Network, front_end: FrontEnd, encoder: Encoder, predictor: Predictor
) -> Network:
    features = add_features(net, front_end)
    frames = net.rows_input("frames")
    features = add_positions(net, features, front_end.width, encoder.width)
    hidden = encoder.add(net, features, frames)
    net.output("weights", predictor.add(net, hidden, frames))
    net.output("hidden", hidden)
    return net


def encode(
    session: GraphRunner,
    frame_rate: LowFrameRate,
    excerpts: Sequence[Floats],
    first_frames: Sequence[int],
    padded_frames: int,
) -> Encoded:
    feeds, lengths = feature_feeds(frame_rate, excerpts, first_frames, padded_frames)
    frames = padding.describe_rows("frames", lengths, padded_frames)
    outputs, resident = session.run(feeds | frames, keep=("hidden",))
    return Encoded({**frames, **resident}, lengths, outputs["weights"][..., 0])
