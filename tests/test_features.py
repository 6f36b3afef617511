import kaldi_native_fbank as knf
import numpy as np
import pytest

from paraserve.messages.frames import LowFrameRate
from paraserve.models import fbank
from paraserve.models.features import FrontEnd, add_features, feature_feeds
from paraserve.runtime.device import cpu
from paraserve.runtime.graph import Graph
from paraserve.runtime.session import Session
from support import RATE, clip, hiss, silence

RNG = np.random.default_rng(0)
FRONT_END = FrontEnd(LowFrameRate(), *RNG.uniform(0.5, 1, (2, 560)).astype(np.float32))


def kaldi_frames(samples):
    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0, "hamming"
    options.mel_opts.num_bins = 80
    extractor = knf.OnlineFbank(options)
    extractor.accept_waveform(RATE, (samples * 32768).tolist())
    return np.array([extractor.get_frame(index) for index in range(extractor.num_frames_ready)])


def kaldi_rows(samples):
    frames = kaldi_frames(samples)
    last = len(frames) - 1
    rows = [
        np.concatenate([frames[min(max(centre + offset, 0), last)] for offset in range(-3, 4)])
        for centre in range(0, len(frames), 6)
    ]
    return (np.array(rows) + FRONT_END.neg_mean) * FRONT_END.inv_stddev


@pytest.fixture(scope="module")
def extract():
    graph = Graph()
    graph.output("rows", add_features(graph, FRONT_END))
    session = Session(graph.serialise(), cpu())

    def extract(samples, first_frame, rows):
        feeds, (length,) = feature_feeds(
            FRONT_END.frame_rate, [samples], rows, None, np.array([first_frame])
        )
        return session.run(feeds)[0]["rows"][0, :length]

    return extract


SOUNDS = {
    "speech": lambda: clip("hello"),
    "silence": lambda: silence(1),
    "offset hiss": lambda: hiss(1) + np.float32(0.2),
    "full scale": lambda: np.sign(hiss(1)),
    **{f"{n} samples": lambda n=n: hiss(1)[:n] for n in (400, 559, 560, 1359, 1360, 1361)},
}


@pytest.mark.parametrize("sound", SOUNDS)
def test_rows_equal_kaldi_native_fbank(extract, sound):
    samples = SOUNDS[sound]()
    expected = kaldi_rows(samples)
    np.testing.assert_allclose(extract(samples, 0, len(expected) + 3), expected, atol=3e-3)
    np.testing.assert_allclose(fbank.log_mel(samples), kaldi_frames(samples), atol=3e-3)


def test_a_window_has_exactly_the_rows_of_the_whole(extract):
    samples, frame_rate = clip("hello"), FRONT_END.frame_rate
    excerpt = samples[frame_rate.first_sample(10) : frame_rate.end_sample(29)]
    np.testing.assert_array_equal(extract(excerpt, 10, 20), extract(samples, 0, 100)[10:30])
