from unittest import mock

import numpy as np
import pytest

from conftest import DEVICES
from paraserve.runtime import residual
from paraserve.runtime.layers import Linear, Network, Norm
from paraserve.runtime.session import Session
from paraserve.settings import Precision

WIDTH = 64


def random(rng, *shape, mean=0.0, spread=1.0):
    return rng.normal(mean, spread, shape).astype(np.float32)


def random_norm(rng):
    return Norm(random(rng, WIDTH, mean=1, spread=0.2), random(rng, WIDTH), 1e-5)


def normalised(x, norm):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(centred.var(-1, keepdims=True) + norm.epsilon) * norm.scale + norm.bias


def test_a_folded_norm_and_layer_give_the_same_outputs_with_no_bias():
    rng = np.random.default_rng(0)
    norm, linear = random_norm(rng), Linear(random(rng, WIDTH, 5), random(rng, 5, spread=30))
    x = np.vstack([random(rng, 7, WIDTH, mean=3), np.zeros(WIDTH)])
    plain, folded = norm.folded_into(linear)
    assert folded.bias is None
    expected = normalised(x, norm) @ linear.weight + linear.bias
    np.testing.assert_allclose(normalised(x, plain) @ folded.weight, expected, atol=1e-3)


def relative_error_of_growing_branches(device):
    """The first branches fit fp16, and the last are far beyond it."""
    rng, device = np.random.default_rng(0), DEVICES[device]()
    net, x = Network(Precision.FP16, device), random(rng, 2, 4, WIDTH)
    stream = residual.open_residual(net, net.input("x", np.float32, "batch", "rows", WIDTH))
    expected = x.astype(np.float64)
    for spread in 3.0 ** np.arange(-3, 10):
        norm, expand = random_norm(rng), Linear(random(rng, WIDTH, 16), random(rng, 16))
        contract = Linear(
            random(rng, 16, WIDTH, spread=spread / 4), random(rng, WIDTH, spread=spread)
        )
        stream.add_feed_forward(norm, expand, contract)
        inner = (normalised(expected, norm) @ expand.weight + expand.bias).clip(0)
        branch = inner @ contract.weight + contract.bias
        expected += branch
    assert np.abs(branch).max() > 2 * float(np.finfo(np.float16).max)
    net.output("y", stream.finish(norm))
    (y,) = Session(net.serialise(), device).run_in_order(x)
    return np.linalg.norm(y - normalised(expected, norm)) / np.linalg.norm(y)


def test_the_stream_stays_right_as_its_gain_grows(half_device):
    assert relative_error_of_growing_branches(half_device) < 3e-3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_it_overflows_without_its_gain(half_device):
    with mock.patch.object(residual, "headroom", return_value=1):
        assert not relative_error_of_growing_branches(half_device) < 3e-3
