"""The first graph of both kinds of Paraformer: samples in, hidden states and CIF weights out."""

from collections.abc import Sequence
from dataclasses import dataclass

from paraserve.arrays import Array, Floats, Ints
from paraserve.features import FrontEnd, Stacking, add_features, add_positions
from paraserve.models.paraformer.predictor import Predictor
from paraserve.models.sanm import Encoder
from paraserve.runtime import padding
from paraserve.runtime.layers import Network
from paraserve.runtime.session import Resident, Runner


@dataclass(frozen=True)
class Encoded:
    feeds: dict[str, Array | Resident]
    """The hidden states and their lengths, for the graphs that follow."""
    lengths: Ints
    weights: Floats
    """[batch, rows], zero past each length."""


def build_encoder(
    net: Network, front_end: FrontEnd, encoder: Encoder, predictor: Predictor
) -> Network:
    features = add_features(net, front_end)
    rows = net.rows_input("rows")
    features = add_positions(net, features, front_end.stacking.width, encoder.width)
    hidden = encoder.add(net, features, rows)
    net.output("weights", predictor.add(net, hidden, rows))
    net.output("hidden", hidden)
    return net


def encode(
    session: Runner,
    stacking: Stacking,
    excerpts: Sequence[Floats],
    first_rows: Sequence[int],
    padded_rows: int,
) -> Encoded:
    feeds, lengths = stacking.batch(excerpts, first_rows, padded_rows)
    rows = padding.describe_rows("rows", lengths, padded_rows)
    outputs, resident = session.run(feeds | rows, keep=("hidden",))
    return Encoded({**rows, **resident}, lengths, outputs["weights"][..., 0])
