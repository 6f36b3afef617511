"""In fp32, results equal those of other runtimes on the same export."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import sherpa_onnx

from paraserve.models.features import feature_feeds
from paraserve.models.rebuild.export import Export
from paraserve.models.rebuild.verify import decode
from paraserve.models.registry import read_source
from paraserve.models.store.lookup import find_model
from paraserve.models.store.side_files import read_front_end
from paraserve.settings import Precision
from support import (
    CLIPS,
    EXPORTS,
    OFFLINE_EXPORTS,
    RATE,
    STREAMING_EXPORTS,
    TEXTS,
    clip,
    model_path,
    serve,
)


def sherpa_recognizer(folder, scratch):
    """sherpa-onnx reads only its own layout, and must run int8-only weights as floats to agree."""
    export = Export(folder.weights[0])
    runnable = export.runnable(dequantised=True)
    graph_bytes = runnable if isinstance(runnable, bytes) else runnable.read_bytes()
    graph, vocabulary = onnx.load_from_string(graph_bytes), folder.vocabulary
    if not export.metadata:
        front_end = read_front_end(folder.config, {})
        metadata = {
            key: ",".join(map(str, getattr(front_end, key))) for key in ("neg_mean", "inv_stddev")
        }
        sizes = {
            "vocab_size": str(len(vocabulary)),
            "lfr_window_size": "7",
            "lfr_window_shift": "6",
        }
        onnx.helper.set_model_props(graph, metadata | sizes)
    onnx.save(graph, scratch / "model.onnx")
    tokens = scratch / "tokens.txt"
    tokens.write_text("".join(f"{token} {i}\n" for i, token in enumerate(vocabulary)), "utf-8")
    path = (
        runnable if export.metadata and not isinstance(runnable, bytes) else scratch / "model.onnx"
    )
    return sherpa_onnx.OfflineRecognizer.from_paraformer(str(path), str(tokens))


@pytest.mark.parametrize("name", ["demo", *OFFLINE_EXPORTS])
def test_text_equals_sherpa_onnx(name, options, tmp_path):
    peer = sherpa_recognizer(find_model(model_path(name)), tmp_path)
    with serve([model_path(name)], replace(options, precision=Precision.FP32)) as server:
        assert server.client.models()[0].rebuilt
        for clip_name in TEXTS:
            stream = peer.create_stream()
            stream.accept_waveform(RATE, clip(clip_name))
            peer.decode_stream(stream)
            assert (
                server.client.recognize(CLIPS / f"{clip_name}.flac").text
                == stream.result.text.strip()
            )


@pytest.mark.parametrize("name", OFFLINE_EXPORTS + STREAMING_EXPORTS)
def test_generated_models_emit_varied_tokens_at_the_pace_of_speech(load, name):
    ids = np.concatenate([decode(load(name).model, clip(each)).ids[:, 0] for each in TEXTS])
    assert 3 <= len(ids) / sum(len(clip(each)) / RATE for each in TEXTS) <= 5
    assert len(set(ids)) > 40


@pytest.mark.parametrize("name", ["demo-streaming", *STREAMING_EXPORTS])
def test_streaming_tokens_equal_funasr_onnx(load, name):
    """models/funasr_reference.py recorded the package's output, chunk by chunk."""
    loaded = load(name)
    assert loaded.description.rebuilt
    cases = json.loads((EXPORTS / "funasr-onnx.json").read_text())[name]
    assert sum(case["same_ending"] for case in cases) >= len(TEXTS)
    for case in cases:
        ids = decode(loaded.model, clip(case["clip"])[: case["samples"]]).ids[:, 0].tolist()
        if case["same_ending"]:
            assert ids == case["before_ending"] + case["ending"]
        else:
            assert ids[: len(case["before_ending"])] == case["before_ending"]


@pytest.mark.parametrize("name", ["timing-int8", "2024-timing"])
def test_timing_head_starts_are_the_exports_own_peaks(load, name):
    original, samples = (
        read_source(find_model(model_path(name)))[1].original(dequantised=True),
        clip("weather"),
    )
    frame_rate = original.description.frame_rate
    feeds, lengths = feature_feeds(frame_rate, [samples], frame_rate.count_frames(len(samples)))
    speech = original._features.run(feeds)[0]["features"]
    outputs, _ = original._session.run(
        {"speech": speech, "speech_lengths": lengths.astype(np.int32)}
    )
    peaks = np.flatnonzero(outputs["us_cif_peak"][0] > 1 - 1e-4)
    starts = decode(load(name).model, samples).token_times[::3]
    np.testing.assert_allclose(starts, np.maximum(peaks * 0.02 - 0.03, 0), atol=1e-6)
