"""The convolutions that turn samples into frames, one fixed-size tile of audio at a time.

Two steps look at a whole utterance: the input's normalisation, and the first layer's GroupNorm.
Both follow from the mean and covariance of the utterance's ten-sample patches, which the host
takes before any padding exists. The graph folds them into each tile's first-layer weights.
"""

import numpy as np

from paraserve.messages.arrays import Array, Floats
from paraserve.models.rebuild.checkpoint import Checkpoint
from paraserve.runtime import padding
from paraserve.runtime.layers import Linear, Network

KERNELS, STRIDES = (10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2)
# Small enough for a core's cache.
TILE_FRAMES = 16
_FRAME_SAMPLES, _FIELD_SAMPLES = 320, 400
_TILE_STEP = TILE_FRAMES * _FRAME_SAMPLES
_TILE_SAMPLES = _TILE_STEP - _FRAME_SAMPLES + _FIELD_SAMPLES
_PATCH, _PATCH_STEP = KERNELS[0], STRIDES[0]
_GROUP_NORM_EPSILON, _INPUT_EPSILON = 1e-5, 1e-7


def tiles(samples: Floats, count: int) -> dict[str, Array]:
    """The feeds for `count` tiles of one utterance."""
    length = (count - 1) * _TILE_STEP + _TILE_SAMPLES
    (padded,) = padding.pad([samples], length)
    windows = np.lib.stride_tricks.sliding_window_view(padded, _TILE_SAMPLES)[::_TILE_STEP]
    patches = np.lib.stride_tricks.sliding_window_view(samples, _PATCH)[::_PATCH_STEP]
    mean = patches.mean(axis=0, dtype=np.float64)
    centred = np.ascontiguousarray((patches - mean).T)
    statistics = {
        "patch_mean": mean[None],
        "patch_covariance": np.einsum("in,jn->ij", centred, centred) / len(patches),
        "variance": samples.var(dtype=np.float64).reshape(1, 1),
    }
    return {"samples": windows.reshape(count, -1, _PATCH_STEP).copy()} | {
        name: np.repeat(value[None].astype(np.float32), count, axis=0)
        for name, value in statistics.items()
    }


def build_convolutions(net: Network, checkpoint: Checkpoint) -> Network:
    steps = net.input("samples", np.float32, "tiles", _TILE_SAMPLES // _PATCH_STEP, _PATCH_STEP)
    mean = net.input("patch_mean", np.float32, "tiles", 1, _PATCH)
    covariance = net.input("patch_covariance", np.float32, "tiles", _PATCH, _PATCH)
    prefix = "feature_extractor.conv_layers"
    kernel = np.ascontiguousarray(checkpoint[f"{prefix}.0.conv.weight"][:, 0].T)
    spread = net.op(
        "ReduceSum", net.math("Mul", net.math("MatMul", covariance, kernel), kernel), [1]
    )
    if checkpoint.front_end.get("do_normalize", True):
        # Scaling the input changes nothing after GroupNorm but the weight of its epsilon.
        variance = net.math("Add", net.input("variance", np.float32, "tiles", 1, 1), _INPUT_EPSILON)
        spread = net.op(
            "Add", net.math("Max", spread, 0), net.math("Mul", variance, _GROUP_NORM_EPSILON)
        )
    else:
        spread = net.math("Add", spread, _GROUP_NORM_EPSILON)
    norm = checkpoint.norm(f"{prefix}.0.layer_norm")
    (weights,) = net.ops("Div", [kernel * norm.scale, net.op("Sqrt", spread)], [np.float32])
    patches = net.op("Sub", net.op("Concat", *net.shifted_rows(steps, 2), axis=2), mean)
    x = net.op("Gelu", net.math("Add", net.op("MatMul", patches, weights), norm.bias))

    for index in range(1, len(KERNELS)):
        weight = checkpoint[f"{prefix}.{index}.conv.weight"]
        x = net.cast(x, net.working_type)
        neighbours = net.op("Concat", *net.shifted_rows(x, KERNELS[index], STRIDES[index]), axis=2)
        x = net.op("Gelu", net.linear(neighbours, Linear.from_convolution(weight, None)))
    net.output("frames", net.widen(x))
    return net
