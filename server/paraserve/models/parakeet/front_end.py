"""Samples to mel frames, each mel normalised over its own utterance."""

from collections.abc import Sequence

import kaldi_native_fbank as knf
import numpy as np

from paraserve.messages.arrays import SAMPLE_RATE, Array, Floats
from paraserve.messages.frames import HOP_SAMPLES, MEL_FRAME_SAMPLES, LowFrameRate
from paraserve.models import fbank
from paraserve.models.fbank import FFT_SIZE
from paraserve.models.features import add_logarithm, add_mel_energies
from paraserve.runtime import padding
from paraserve.runtime.device import Device
from paraserve.runtime.graph import Value
from paraserve.runtime.layers import Network

FRAME_RATE = LowFrameRate(window=1, shift=8, centred=True)
SETTINGS = {
    "sampling_rate": SAMPLE_RATE,
    "hop_length": HOP_SAMPLES,
    "win_length": MEL_FRAME_SAMPLES,
    "n_fft": FFT_SIZE,
    "preemphasis": 0.97,
}
_LOG_GUARD, _DEVIATION_GUARD = 2.0**-24, 1e-5
# The first mel frame is centred on the first sample.
_LEAD = MEL_FRAME_SAMPLES // 2


def feeds(clips: Sequence[Floats], padded_frames: int, device: Device) -> dict[str, Array]:
    mel_frames = padded_frames * FRAME_RATE.shift
    hop_starts = np.arange(mel_frames + 2) * HOP_SAMPLES - _LEAD
    lengths = np.array([*map(len, clips)])[:, None, None]
    return {
        "samples": padding.pad(clips, hop_starts[-1] + HOP_SAMPLES, device),
        "samples_left": (lengths - hop_starts[:, None]).astype(np.float32),
        "mel_frames_mask": np.arange(mel_frames)[:, None] < lengths // HOP_SAMPLES,
    }


def add_front_end(net: Network, mel_bins: int) -> tuple[Value, Value]:
    """Returns mel frames that are zero past each item's length, and their mask."""
    samples = net.input("samples", np.float32, "batch", "samples")
    samples_left = net.input("samples_left", np.float32, "batch", "hops", 1)
    mask = net.input("mel_frames_mask", np.bool_, "batch", "mel_frames", 1)
    led = net.op("Pad", samples, [0, _LEAD + 1, 0, 0])
    previous = net.math("Mul", net.slice(led, 1, 0, -1), SETTINGS["preemphasis"])
    hops = net.op("Reshape", net.op("Sub", net.slice(led, 1, 1), previous), [0, -1, HOP_SAMPLES])
    # The last mel frames reach past the end of the audio, where they must find zeros.
    offsets = np.arange(HOP_SAMPLES, dtype=np.float32)
    hops = net.keep(hops, net.ops("Less", [offsets, samples_left], [np.bool_])[0])
    basis = fbank.transform(np.diag(np.hanning(MEL_FRAME_SAMPLES)))
    energies = add_mel_energies(net, hops, basis, _slaney_filters(mel_bins))
    log_mel = add_logarithm(net, net.math("Add", energies, _LOG_GUARD))

    real = net.op("Reshape", net.cast(mask, np.float32), [0, 1, -1])
    count = net.op("ReduceSum", real, [-1])
    centred = net.op("Sub", log_mel, net.op("Div", net.sparse_product(real, log_mel), count))
    squares = net.sparse_product(real, net.op("Mul", centred, centred))
    variance = net.op("Div", squares, net.math("Max", net.math("Sub", count, 1), 1))
    deviation = net.math("Add", net.op("Sqrt", variance), _DEVIATION_GUARD)
    return net.keep(net.op("Div", centred, deviation), mask), mask


def _slaney_filters(mel_bins: int) -> Floats:
    options = knf.MelBanksOptions()
    options.num_bins, options.low_freq, options.is_librosa = mel_bins, 0, True
    return fbank.filters_for(options)
