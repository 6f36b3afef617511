"""An item's result depends on nothing but the item."""

from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from paraserve.engine.dummy import SCRATCH_SLOTS
from paraserve.engine.runner import ModelRunner, spread
from paraserve.messages.jobs import Tokens, Utterance
from paraserve.messages.windows import Windows
from paraserve.models.rebuild.verify import decode
from paraserve.runtime import padding
from paraserve.runtime.device import cpu
from paraserve.runtime.session import Session
from support import EXPORTS, PARAKEETS, RATE, all_speech, clip, silence

CUDA = pytest.mark.cuda
BUCKET_EDGES = [400 + 960 * rows + step for rows in padding.BUCKETS[:5] for step in (-1, 0)]
LENGTHS = st.sampled_from([400, 1360, 30 * RATE, *BUCKET_EDGES]) | st.integers(400, 8 * RATE)


@st.composite
def sounds(draw, lengths=LENGTHS):
    length, start = draw(lengths), draw(st.integers(0, 20 * RATE))
    return all_speech()[start : start + length] * np.float32(draw(st.sampled_from([1, 1, 0.01, 0])))


def assert_same(one, other):
    np.testing.assert_array_equal(one.ids, other.ids)
    np.testing.assert_array_equal(one.scores, other.scores)
    np.testing.assert_allclose(one.token_times, other.token_times, atol=1e-9)


def assert_batch_equals_solo(run, batch):
    for sound, batched in zip(batch, run(batch), strict=True):
        assert_same(batched, run([sound])[0])


def runner(model):
    return lambda batch: model.run([Utterance(sound, word_times=True) for sound in batch])


@pytest.mark.parametrize("fill", [0.0, np.nan])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    "name", ["demo", "funasr-layout", "2024-timing", "sense-voice", "wav2vec2", *PARAKEETS]
)
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(batch=st.lists(sounds(), min_size=2, max_size=7))
@example(batch=[all_speech()[: 30 * RATE], silence(0.025), silence(2), clip("tuhao")])
def test_batched_results_equal_solo_results_bit_for_bit(load, name, precision, fill, batch):
    loaded = load(name, precision)
    assert loaded.description.precision == precision
    with mock.patch.object(padding, "FILL", fill):
        assert_batch_equals_solo(runner(loaded.model), batch)


@pytest.fixture
def spread_over(load, name, precision):
    """Opening the sessions takes longer than a run, so a test's examples share them."""
    return cache(lambda threads: spread(load(name, precision), threads))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("name", ["demo", "2024-timing", "sense-voice", "wav2vec2", *PARAKEETS])
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(sound=sounds(), threads=st.integers(2, 7))
def test_spreading_a_run_over_cores_changes_no_bit(
    load, spread_over, name, precision, sound, threads
):
    loaded = load(name, precision)
    wide = spread_over(threads)
    assert_same(runner(wide)([sound])[0], runner(loaded.model)([sound])[0])


def test_the_same_comparison_finds_the_leak_in_the_stock_export(load):
    stock = Session(EXPORTS / "2024" / "model.onnx", cpu())
    features = np.random.default_rng(0).normal(size=(120, 560)).astype(np.float32)

    def run(lengths):
        speech = np.stack([np.pad(features[:n], ((0, max(lengths) - n), (0, 0))) for n in lengths])
        outputs, _ = stock.run({"speech": speech, "speech_lengths": np.array(lengths, np.int32)})
        items = zip(outputs["logits"], outputs["token_num"], strict=True)
        # Rounded, so that only a leak counts.
        return [Tokens(x[:n].argmax(1), x[:n].max(1).round(1), np.empty(0)) for x, n in items]

    assert_batch_equals_solo(run, [120, 120])
    with pytest.raises(AssertionError):
        assert_batch_equals_solo(run, [120, *range(20, 60, 3)])


BUCKETED = [
    ("cuda-graphs", "fp16"),
    ("old-cuda-graphs", "fp32"),
    pytest.param("cuda", "fp16", marks=CUDA),
    pytest.param("cuda", "fp32", marks=CUDA),
    pytest.param("old-cuda", "fp16", marks=CUDA),
]


@pytest.mark.parametrize(("device", "precision"), BUCKETED)
@pytest.mark.parametrize("name", ["demo", "2024-timing", "sense-voice", *PARAKEETS])
@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(batch=st.lists(sounds(st.integers(1280 * 64 + 160, 399 + 960 * 96)), min_size=7, max_size=7))
def test_in_a_bucket_what_neighbours_say_changes_no_bit(load, name, device, precision, batch):
    loaded = load(name, precision, device)
    assert loaded.description.precision == precision
    run, (item, *others) = runner(loaded.model), batch
    first = run([item, *others[:3]])[0]
    with mock.patch.object(padding, "FILL", np.nan):
        assert_same(run([item, *others[3:]])[0], first)


@pytest.mark.parametrize("device", ["cuda-graphs", pytest.param("cuda", marks=CUDA)])
def test_an_item_with_more_tokens_than_half_its_rows_loses_none(load, device):
    def decode(device, tail):
        model = load("2024", "fp32", device).model
        with mock.patch.object(model, "description", replace(model.description, tail=tail)):
            return runner(model)([clip("tuhao"), clip("beijing")])

    for bucketed, exact in zip(decode(device, 30), decode("cpu", 30), strict=True):
        assert len(exact.ids) > 32
        np.testing.assert_allclose(bucketed.scores, exact.scores, atol=1e-3)


def run_interleaved(model, batch, slots):
    """Streams start one step apart, in a pool that earlier streams have dirtied."""
    pool, plans = model.new_pool(16), []
    for delay, sound in enumerate([clip("hello")] * 16 + batch):
        windows = Windows(0, model.description.frame_rate)
        windows.push(sound)
        plans.append([None] * max(0, delay - 16) + windows.flush())
    model.run([plan[0] for plan in plans[:16]], pool, range(16))
    plans, heard = plans[16:], [[] for _ in batch]
    for step in range(max(map(len, plans))):
        if due := [index for index, plan in enumerate(plans) if step < len(plan) and plan[step]]:
            results = model.run([plans[i][step] for i in due], pool, [slots[i] for i in due])
            for index, tokens in zip(due, results, strict=True):
                heard[index].append(tokens)
    return [Tokens.join(parts) for parts in heard]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("name", ["demo-streaming", "2024-streaming"])
@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(
    batch=st.lists(sounds(st.integers(400, 5 * RATE)), min_size=2, max_size=8),
    slots=st.permutations(range(16)),
)
def test_batched_streams_equal_solo_streams_bit_for_bit(load, name, precision, batch, slots):
    model = load(name, precision).model
    with mock.patch.object(padding, "FILL", np.nan):
        together = run_interleaved(model, batch, slots)
    for sound, tokens in zip(batch, together, strict=True):
        assert_same(tokens, decode(model, sound))


@pytest.mark.parametrize(("device", "precision"), BUCKETED)
def test_on_buckets_what_other_streams_say_changes_no_bit(load, device, precision):
    model, speech = load("2024-streaming", precision, device).model, all_speech()
    cuts = [speech[start * RATE : (start + 4) * RATE] for start in range(0, 28, 4)]
    first = run_interleaved(model, cuts[:4], [3, 1, 4, 5])[0]
    assert len(first.ids) > 8
    assert_same(run_interleaved(model, cuts[:1] + cuts[4:], [9, 2, 6, 0])[0], first)


@pytest.mark.parametrize("device", ["cpu", "cuda-graphs", pytest.param("cuda", marks=CUDA)])
def test_a_stream_whose_weights_are_no_numbers_fails_alone(load, device):
    model = load("2024-streaming", "fp32", device).model
    speech, other = clip("weather"), clip("weather")[::-1]
    broken, beside = run_interleaved(model, [other * np.float32(np.nan), speech], [0, 1])
    assert np.isnan(broken.scores[:, 0]).any()
    assert_same(beside, run_interleaved(model, [other, speech], [0, 1])[1])


REPLAYED = pytest.mark.parametrize("device", ["cuda-graphs", pytest.param("cuda", marks=CUDA)])


@REPLAYED
@pytest.mark.parametrize("name", ["demo", "2024-timing", "sense-voice", "wav2vec2", *PARAKEETS])
def test_a_replay_hears_its_own_audio_whatever_came_before(load, options, name, device):
    loaded = load(name, "fp16", device)
    replayer = ModelRunner(loaded, options, 1)
    replayer.record_graphs()
    speech = all_speech()
    for start, length in enumerate([3, 1, 3, 2.9, 1, 3, 0.025] * 2):
        # Four fill a recorded batch, so the plain run has the same shapes.
        cuts = (speech[(start + item) * RATE :][: round(length * RATE)] for item in range(4))
        items = [Utterance(cut, word_times=True) for cut in cuts]
        for replayed, plain in zip(replayer.run(items[:3]), loaded.model.run(items), strict=False):
            assert_same(replayed, plain)
    assert replayer.filler_for(items[:3])
    assert not replayer.filler_for(items * 3)


@REPLAYED
def test_replayed_streams_keep_their_state(load, options, device):
    loaded = load("2024-streaming", "fp16", device)
    replayer = ModelRunner(loaded, options, 1)
    replayer.record_graphs()
    windows = Windows(0, loaded.model.description.frame_rate)
    windows.push(clip("weather"))
    items = [(chunk, SCRATCH_SLOTS + 2) for chunk in windows.flush()]
    assert replayer.filler_for(items[:1])
    heard = Tokens.join([replayer.run([item])[0] for item in items])
    assert_same(heard, decode(loaded.model, clip("weather")))


def test_a_replay_that_keeps_a_stale_input_is_turned_off(load, options, caplog):
    loaded = load("demo", "fp16", "cuda-graphs")
    with mock.patch("onnxruntime.OrtValue.update_inplace"):
        replayer = ModelRunner(loaded, options, 1)
        replayer.record_graphs()
    assert not replayer.filler_for([Utterance(clip("hello"))])
    assert "differs from a plain run" in caplog.text
