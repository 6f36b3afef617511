"""Kaldi's 80-bin log-mel filter bank, reduced to two constant matrices."""

from functools import cache

import kaldi_native_fbank as knf
import numpy as np

from paraserve.messages.arrays import SAMPLE_RATE, Array, Floats
from paraserve.messages.frames import HOP_SAMPLES, MEL_FRAME_SAMPLES

MEL_BINS = 80
FFT_SIZE = 512
ENERGY_FLOOR = float(np.finfo(np.float32).eps)
_INT16_SCALE = 32768


def kaldi_options() -> knf.FbankOptions:
    """The settings that the Paraformer family was trained with, less the dither."""
    options = knf.FbankOptions()
    options.frame_opts.samp_freq = SAMPLE_RATE
    options.frame_opts.window_type = "hamming"
    options.frame_opts.dither = 0
    options.mel_opts.num_bins = MEL_BINS
    return options


@cache
def spectrum_basis() -> Floats:
    """Maps a frame of samples in [-1, 1] to its spectrum.

    Every step before the power spectrum is linear, so each is applied to the identity matrix.
    """
    options = kaldi_options().frame_opts
    frames = np.eye(MEL_FRAME_SAMPLES) * _INT16_SCALE
    frames -= frames.mean(axis=1, keepdims=True)
    frames -= options.preemph_coeff * np.hstack([frames[:, :1], frames[:, :-1]])
    frames *= np.asarray(knf.FeatureWindowFunction(options).window)
    return transform(frames)


def transform(frames: Array) -> Floats:
    """Each frame's spectrum: 256 real parts, then 256 imaginary."""
    # No mel filter reaches the Nyquist bin.
    spectrum = np.fft.rfft(frames, FFT_SIZE)[:, :-1]
    return np.hstack([spectrum.real, spectrum.imag]).astype(np.float32)


@cache
def mel_filters() -> Floats:
    """Maps a power spectrum of 256 bins to mel energies."""
    return filters_for(kaldi_options().mel_opts)


def filters_for(options: knf.MelBanksOptions) -> Floats:
    filters = knf.MelBanks(options, kaldi_options().frame_opts, 1.0).get_matrix()
    return np.ascontiguousarray(filters[:, : FFT_SIZE // 2].T, dtype=np.float32)


def log_mel(samples: Floats) -> Floats:
    """The filter bank of each frame, on the host. Serving uses the graph in `features`."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, MEL_FRAME_SAMPLES)[::HOP_SAMPLES]
    real, imaginary = np.hsplit(np.square(np.ascontiguousarray(frames) @ spectrum_basis()), 2)
    energies: Floats = np.maximum((real + imaginary) @ mel_filters(), ENERGY_FLOOR)
    return np.log(energies)
