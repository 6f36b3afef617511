"""Contextual Paraformer with no hotwords of its own, as a plain decoder layer.

Its last layer mixes attention to the audio with attention to a list of hotwords. When the list has
only its closing entry, the second is a constant.
"""

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.models.rebuild.weights import Weights
from paraserve.runtime.layers import Linear

LAST_LAYER = "decoder.last_decoder"
_CLOSING_TOKEN = 1


def mix_in_no_hotword(weights: Weights, out: Linear) -> Linear:
    """Takes the output projection of the attention to the audio."""
    entry = _lstm_step(weights, weights["bias_embed.weight"][_CLOSING_TOKEN])
    _, value = np.split(_project(weights, "linear_k_v", entry), 2)
    constant = _project(weights, "linear_out", value)
    from_audio, from_list = np.split(weights.linear("decoder.bias_output").weight, 2)
    bias = weights[f"{LAST_LAYER}.src_attn.linear_out.bias"] @ from_audio + constant @ from_list
    return Linear(out.weight @ from_audio, bias)


def _lstm_step(weights: Weights, x: Floats) -> Floats:
    """From a state of zeros."""
    (forward,), _, (biases,) = weights.lstm("bias_encoder", "_l0")
    enter, leave, _, cell = np.split(forward @ x + np.add(*np.split(biases, 2)), 4)
    state: Floats = np.tanh(np.tanh(cell) / (1 + np.exp(-enter))) / (1 + np.exp(-leave))
    return state


def _project(weights: Weights, layer: str, x: Floats) -> Floats:
    name = f"decoder.bias_decoder.src_attn.{layer}"
    y: Floats = weights[f"{name}.weight"] @ x + weights[f"{name}.bias"]
    return y
