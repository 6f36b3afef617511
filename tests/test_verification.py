"""The checks at first load accept what is right, and catch what is not."""

import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from paraserve.client import Config, ParaserveError, RawFormat
from paraserve.errors import SetupError
from paraserve.models.loading import load_model
from paraserve.models.rebuild import building
from paraserve.models.rebuild.verify import decode
from paraserve.models.store.folder import BUNDLED
from paraserve.models.store.lookup import find_model
from paraserve.runtime import layers, residual
from paraserve.runtime.device import cpu
from paraserve.runtime.quantise import quantise
from paraserve.settings import DeviceChoice, Precision
from support import (
    CLIPS,
    CTC_EXPORTS,
    EXPORTS,
    OFFLINE_EXPORTS,
    PARAKEETS,
    STREAMING_EXPORTS,
    TEXTS,
    clip,
    pcm,
    serve,
)


class Surgery:
    """Edits a copy of a toy model."""

    def __init__(self, folder, model="demo", file="model.onnx"):
        self.folder = shutil.copytree(BUNDLED / model, folder / "edited")
        self._path = self.folder / file
        self.model = onnx.load(self._path)

    def nodes(self, *parts):
        return [node for node in self.model.graph.node if all(part in node.name for part in parts)]

    def scale(self, nodes, factor):
        names = {name for node in nodes for name in node.input}
        tensors = [tensor for tensor in self.model.graph.initializer if tensor.name in names]
        assert tensors
        for tensor in tensors:
            scaled = (numpy_helper.to_array(tensor) * factor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(scaled, tensor.name))

    def save(self):
        onnx.save(self.model, self._path)
        return self.folder


def outliers(width, factor):
    return np.where(np.arange(width) % 32 == 5, factor, 1.0)


def tokens(loaded):
    return [decode(loaded.model, clip(name)).ids[:, 0].tolist() for name in TEXTS]


@pytest.mark.parametrize("name", OFFLINE_EXPORTS + STREAMING_EXPORTS + CTC_EXPORTS + PARAKEETS)
@pytest.mark.parametrize(
    "device",
    ["cpu", "cuda-graphs", "old-cuda-graphs", pytest.param("cuda", marks=pytest.mark.cuda)],
)
def test_every_export_is_rebuilt(load, name, device):
    assert load(name, "fp32", device).description.rebuilt


def test_an_export_that_was_optimised_before_publishing_is_rebuilt(load, tmp_path):
    shutil.copy(EXPORTS / "2024" / "tokens.txt", tmp_path)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(tmp_path / "model.onnx")
    onnxruntime.InferenceSession(
        EXPORTS / "2024" / "model.onnx", settings, ["CPUExecutionProvider"]
    )
    assert load(tmp_path).description.note == ""
    assert tokens(load(tmp_path)) == tokens(load("2024"))


@pytest.mark.parametrize(("name", "file"), [("2024", "model.onnx"), ("streaming", "*r.onnx")])
def test_the_published_int8_file_alone_is_rebuilt(load, tmp_path, name, file):
    ignore = shutil.ignore_patterns(file, "model.onnx")
    folder = shutil.copytree(EXPORTS / name, tmp_path / "int8", ignore=ignore)
    assert load(folder).description.rebuilt
    assert load(folder, "fp16", "cuda-graphs").description.precision == "fp16"


def test_outlier_channels_keep_int8_and_its_accuracy(load, tmp_path):
    """The toy, rewritten so that some channels are 100 times the rest and the text is the same."""
    surgery = Surgery(tmp_path)
    for part in ("/norm2/Mul", "/norm2/Add_1"):
        surgery.scale(surgery.nodes("/encoder/", part), outliers(96, 100))
    surgery.scale(surgery.nodes("/encoder/", "/w_1/MatMul"), outliers(96, 0.01)[:, None])
    surgery.scale(surgery.nodes("/encoder/", "/w_1/"), outliers(256, 100))
    surgery.scale(surgery.nodes("/encoder/", "/w_2/MatMul"), outliers(256, 0.01)[:, None])
    loaded = load(surgery.save(), "auto")
    assert loaded.description.precision == "int8"
    assert tokens(loaded) == tokens(load("demo"))


def test_outliers_in_the_residual_stream_are_not_taken_for_a_wrong_rebuild(load, tmp_path):
    surgery = Surgery(tmp_path)
    surgery.scale(surgery.nodes("/encoder/", "/w_2/"), outliers(96, 100))
    assert load(surgery.save()).description.rebuilt


def test_a_product_that_saturates_steps_up_to_fp32(options, tmp_path, caplog):
    def saturating(weight):
        integers, scale = quantise(weight)
        return integers.clip(-12, 12), scale

    with mock.patch.object(layers, "quantise", saturating):
        loaded = load_model(find_model("demo"), cpu(), replace(options, cache_dir=tmp_path))
    assert loaded.description.precision == "fp32"
    assert "so fp32 is used" in caplog.text


def test_a_failure_of_the_gpu_is_not_remembered_as_the_models(options, tmp_path):
    options, out_of_memory = replace(options, cache_dir=tmp_path), SetupError("out of memory")
    with (
        mock.patch.object(building, "Session", side_effect=out_of_memory),
        pytest.raises(SetupError, match="on this GPU: out of memory"),
    ):
        load_model(find_model("demo"), replace(cpu(), kind="cuda"), options)
    assert not list(tmp_path.glob("graphs/*/verdict.json"))


def test_no_pair_of_quantised_weights_can_overflow_16_bits():
    weight = np.random.default_rng(0).choice([-1, 1, 0.51], (64, 300)).astype(np.float32)
    integers, scale = quantise(weight)
    assert 255 * np.abs(integers[::2].astype(int) + integers[1::2]).max() <= 32767
    np.testing.assert_allclose(integers * scale, weight, atol=0.01)


@pytest.fixture
def overflowing(tmp_path):
    """The toy with a residual stream 20,000 times larger, which its norms cancel."""
    surgery = Surgery(tmp_path)
    for part in ("/w_2/", "/linear_out/Add"):
        surgery.scale(surgery.nodes("/encoder/", part), 2e4)
    for node in surgery.nodes("/encoder/", "/linear_q_k_v/"):
        surgery.scale([node], np.repeat([1, 1, 2e4], 96))
    return surgery.save()


def test_fp16_survives_activations_beyond_its_range(load, overflowing, half_device):
    loaded = load(overflowing, "fp16", half_device)
    assert loaded.description.precision == "fp16"
    assert tokens(loaded) == tokens(load("demo"))


def test_naive_fp16_fails_on_the_same_model(load, overflowing, half_device):
    (overflowing / "config.yaml").write_text("naive: true")  # A cache entry of its own.
    with mock.patch.object(residual, "headroom", return_value=1):
        assert load(overflowing, "fp16", half_device).description.precision == "fp32"


def test_a_different_activation_is_caught_and_served_unmodified(options, tmp_path, caplog):
    surgery = Surgery(tmp_path)
    surgery.nodes("encoders.1/feed_forward/activation/Relu")[0].op_type = "LeakyRelu"
    with serve([str(surgery.save())], options) as server:
        (info,) = server.client.models()
        assert (info.rebuilt, info.device) == (False, "cpu")
        assert "log-probabilities differ" in info.note
        assert server.metric("paraserve_model_info", rebuilt="false") == 1
        assert server.client.recognize(CLIPS / "tuhao.flac").text == TEXTS["tuhao"]
        with pytest.raises(ParaserveError, match="no word times"):
            server.client.recognize(CLIPS / "tuhao.flac", Config(word_times=True))
    assert "served unmodified" in caplog.text


def test_an_unknown_node_is_named_and_refused_on_cuda(options, tmp_path):
    surgery = Surgery(tmp_path)
    surgery.nodes("encoders.2/feed_forward/w_1/MatMul")[0].name = "renamed"
    folder = find_model(str(surgery.save()))
    assert "encoders.2.feed_forward.w_1" in load_model(folder, cpu(), options).description.note
    with pytest.raises(SetupError, match=r"encoders\.2\.feed_forward\.w_1.*--device cpu"):
        load_model(
            folder, cpu(), replace(options, device=DeviceChoice("cuda"), precision=Precision.AUTO)
        )


def test_a_streaming_export_that_cannot_be_rebuilt_still_streams(options, tmp_path):
    surgery = Surgery(tmp_path, "demo-streaming", "decoder.onnx")
    surgery.nodes("output_layer/MatMul")[0].name = "renamed"
    (surgery.folder / "config.yaml").write_text("encoder_conf: {pad_left: [0]}")
    with serve([str(surgery.save())], options) as server:
        (info,) = server.client.models()
        assert not info.rebuilt
        assert "no look-back" in info.note
        updates = list(server.client.stream([pcm(clip("weather"))], Config(raw=RawFormat())))
        assert "".join(u.segment.text for u in updates if u.is_final) == TEXTS["weather"]
