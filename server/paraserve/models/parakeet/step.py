"""One step of the transducer's decoder, for many hypotheses at once, as a graph.

A hypothesis's state is each LSTM layer's output and cell, side by side. It stays on the device.
"""

import numpy as np

from paraserve.models.rebuild.checkpoint import Checkpoint
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Linear, Network

NO_TOKEN = -1
# The pieces that a beam looks for compete with those of 24 other languages, and with capitals.
STEP_CANDIDATES = 32


def add_start(net: Network, encoded: Value, checkpoint: Checkpoint) -> None:
    """Ends the encoder's graph with what the steps read: `encoded`, and an empty `state`."""
    projected = net.widen(net.linear(encoded, checkpoint.linear("encoder_projector")))
    width = checkpoint.config["decoder_hidden_size"]
    net.output("encoded", net.op("Reshape", projected, [-1, width]))
    empty = np.zeros((1, _state_width(checkpoint)), np.float32)
    zeros = net.input("hypotheses", np.int64, "hypotheses")
    net.output("state", net.ops("Gather", [empty, zeros], [np.float32])[0])


def build_step(net: Network, checkpoint: Checkpoint) -> Network:
    config = checkpoint.config
    encoded = net.input("encoded", np.float32, "frames", config["decoder_hidden_size"])
    state = net.input("state", np.float32, "hypotheses", _state_width(checkpoint))
    # One feed, since each costs a copy to the device.
    orders = net.split(net.input("orders", np.int64, "hypotheses", 3), 3)
    parents, tokens, frames = (net.op("Reshape", each, [-1]) for each in orders)

    before = net.op("Gather", state, parents)
    (emitted,) = net.ops("Greater", [orders[1], np.int64(NO_TOKEN)], [np.bool_])
    after = _predict(net, tokens, before, checkpoint)
    (state,) = net.ops("Where", [emitted, after, before], [np.float32])
    width = config["decoder_hidden_size"]
    output = net.slice(state, 1, -2 * width, -width)
    predicted = net.linear(output, checkpoint.linear("decoder.decoder_projector"))
    joined = net.add(net.op("Gather", encoded, frames), predicted)
    logits = net.widen(net.linear(joined, checkpoint.linear("joint.head"), relu_first=True))

    scores = net.op("LogSoftmax", net.slice(logits, 1, 0, config["vocab_size"]))
    count = min(STEP_CANDIDATES, config["vocab_size"])
    best, ids = net.ops("TopK", [scores, [count]], [np.float32, np.int64])
    net.output("ids", ids)
    net.output("scores", best)
    net.output("durations", net.slice(logits, 1, config["vocab_size"]))
    net.output("new_state", state)
    return net


def _predict(net: Network, tokens: Value, state: Value, checkpoint: Checkpoint) -> Value:
    """The LSTM, as plain products: its own operator has no int8 with a scale for each row."""
    layers = checkpoint.config["num_decoder_layers"]
    parts, advanced = net.split(state, 2 * layers), []
    (x,) = net.ops("Gather", [checkpoint["decoder.embedding.weight"], tokens], [np.float32])

    def product(source: Value, name: str) -> Value:
        weight, bias = (checkpoint[f"decoder.lstm.{kind}_{name}"] for kind in ("weight", "bias"))
        return net.widen(net.linear(source, Linear(weight.T, bias)))

    for layer in range(layers):
        output, cell = parts[2 * layer : 2 * layer + 2]
        gates = net.op("Add", product(x, f"ih_l{layer}"), product(output, f"hh_l{layer}"))
        write, keep, news, read = net.split(gates, 4)
        kept = net.op("Mul", net.op("Sigmoid", keep), cell)
        cell = net.op("Add", kept, net.op("Mul", net.op("Sigmoid", write), net.op("Tanh", news)))
        x = net.op("Mul", net.op("Sigmoid", read), net.op("Tanh", cell))
        advanced += [x, cell]
    return net.op("Concat", *advanced, axis=1)


def _state_width(checkpoint: Checkpoint) -> int:
    config = checkpoint.config
    return int(2 * config["num_decoder_layers"] * config["decoder_hidden_size"])
