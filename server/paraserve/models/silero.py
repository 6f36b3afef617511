"""Silero VAD: the probability of speech in each 32 ms, for a batch of streams and blocks."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from paraserve.messages.arrays import Floats
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.messages.frames import VAD_CONTEXT_SAMPLES, VAD_FRAME_SAMPLES, LowFrameRate
from paraserve.messages.jobs import Sound, SpeechProbabilities
from paraserve.models.family import Family, Rebuilt
from paraserve.models.published import Published
from paraserve.models.rebuild.weights import Weights, read_safetensors
from paraserve.runtime import padding
from paraserve.runtime.graph import Operand, Value
from paraserve.runtime.layers import Linear, Network

_WIDTH = 128
# Each frame is four overlapping spectra, which the convolutions' strides bring down to one.
_SPECTRA, _SPECTRUM_SAMPLES, _STRIDES = 4, 256, (1, 2, 2, 1)
_FRESH = np.zeros(2 * _WIDTH, np.float32)


class Silero:
    def __init__(self, parts: Rebuilt) -> None:
        self.description = parts.description
        self._parts = parts

    def run(self, batch: Sequence[Sound]) -> list[SpeechProbabilities]:
        lengths = np.array([len(each.gains) for each in batch], np.int32)
        frames = padding.bucket(int(lengths.max()), self._parts.device)
        length = VAD_CONTEXT_SAMPLES + frames * VAD_FRAME_SAMPLES
        states = [_FRESH.data if each.state is None else each.state.data for each in batch]
        feeds = {
            "samples": padding.pad([each.samples for each in batch], length, self._parts.device),
            "gains": padding.pad([each.gains for each in batch], frames)[..., None],
            "lengths": lengths,
            "state": np.frombuffer(b"".join(states), np.float32).reshape(len(batch), 2, _WIDTH),
        }
        outputs, _ = self._parts.sessions["detector"].run(feeds)
        items = zip(outputs["speech"], lengths.tolist(), outputs["new_state"], strict=True)
        return [SpeechProbabilities(each[:count], state) for each, count, state in items]


class SileroSource:
    def __init__(self, published: Published) -> None:
        self._weights = Weights(read_safetensors(published.folder.weights[0]), {})

    def original(self, *, dequantised: bool) -> None:
        return None

    def description(self) -> ModelDescription:
        return ModelDescription(LowFrameRate(), kind=ModelKind.VAD, word_times=False)

    def vocabulary_size(self) -> int:
        return 0

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        net, weights = new_network(), self._weights
        x, steps = self._add_spectra(net), _SPECTRA
        for number, stride in enumerate(_STRIDES, 1):
            layer = _unrolled(
                weights[f"conv{number}.weight"], weights[f"conv{number}.bias"], steps, stride
            )
            x, steps = net.op("Relu", net.float_linear(x, layer)), -(-steps // stride)

        state = net.op(
            "Transpose", net.input("state", np.float32, "batch", 2, _WIDTH), perm=[1, 0, 2]
        )
        operands: tuple[Operand, ...] = (
            net.op("Transpose", x, perm=[1, 0, 2]),
            *weights.lstm("lstm_cell", ""),
            net.input("lengths", np.int32, "batch"),
            net.slice(state, 0, 0, 1),
            net.slice(state, 0, 1),
        )
        x, *new_state = net.ops("LSTM", operands, [np.float32] * 3, hidden_size=_WIDTH)
        x = net.op("Relu", net.op("Squeeze", x, [1]))
        output = Linear(weights["final_conv.weight"][0], weights["final_conv.bias"])
        speech = net.op("Sigmoid", net.float_linear(x, output))
        for name, value in (
            ("speech", speech),
            ("new_state", net.op("Concat", *new_state, axis=0)),
        ):
            net.output(name, net.op("Flatten", net.op("Transpose", value, perm=[1, 0, 2])))
        yield "detector", net

    def _add_spectra(self, net: Network) -> Value:
        """[batch, frames, the magnitudes of each frame's spectra side by side]"""
        samples, shape = (
            net.input("samples", np.float32, "batch", "samples"),
            [0, -1, VAD_FRAME_SAMPLES],
        )
        before = net.op("Reshape", net.slice(samples, 1, 0, -VAD_CONTEXT_SAMPLES), shape)
        frames = net.op("Reshape", net.slice(samples, 1, VAD_CONTEXT_SAMPLES), shape)
        frames = net.op("Concat", net.slice(before, 2, 0, VAD_CONTEXT_SAMPLES), frames, axis=2)
        frames = net.op("Mul", frames, net.input("gains", np.float32, "batch", "frames", 1))
        # The last spectrum reads past the frame, into its mirror image.
        mirrored = net.slice(frames, 2, -2, -2 - VAD_CONTEXT_SAMPLES, step=-1)
        frames = net.op("Concat", frames, mirrored, axis=2)
        starts = range(0, _SPECTRA * _SPECTRUM_SAMPLES // 2, _SPECTRUM_SAMPLES // 2)
        windows = net.op(
            "Concat", *(net.slice(frames, 2, n, n + _SPECTRUM_SAMPLES) for n in starts), axis=2
        )
        windows = net.op("Reshape", windows, [0, 0, _SPECTRA, -1])
        parts = net.math("MatMul", windows, self._weights["stft_conv.weight"][:, 0].T)
        power = net.op("Add", *net.split(net.op("Mul", parts, parts), 2))
        return net.op("Reshape", net.op("Sqrt", power), [0, 0, -1])


def _unrolled(weight: Floats, bias: Floats, steps: int, stride: int) -> Linear:
    """A convolution of three taps over a few steps, as one product with all steps side by side."""
    outputs, inputs, taps = weight.shape
    matrix = np.zeros((steps + 2, inputs, -(-steps // stride), outputs), np.float32)
    for step in range(matrix.shape[2]):
        matrix[step * stride : step * stride + taps, :, step] = weight.T
    return Linear(matrix[1:-1].reshape(steps * inputs, -1), np.tile(bias, matrix.shape[2]))


FAMILY = Family("silero", ["Silero"], SileroSource, Silero)
