"""`paraserve check`, on small models with the faults that people have reported."""

import itertools
import json
from dataclasses import replace
from unittest import mock

import numpy as np
import onnx.parser
import pytest

from paraserve.errors import SetupError
from paraserve.models.paraformer import cif
from paraserve.runtime import padding
from paraserve.runtime.stock import StockSession
from paraserve.settings import DeviceChoice
from paraserve.tools.check import rules
from paraserve.tools.check.checks import check_graph, check_served
from support import EXPORTS, model_path, paraserve, serve

MASKED = """
    steps = Shape <start = 1, end = 2> (x)
    count = Squeeze (steps)
    numbers = Range (zero, count, one)
    column = Unsqueeze (lengths, second)
    real = Less (numbers, column)
    real3 = Unsqueeze (real, third)
    mask = Cast <to = 1> (real3)
"""
SPEECH = "float[batch, frames, 4] x, int64[batch] lengths"
MODELS = {
    # onnxruntime#12595: tracing turned a length into a constant.
    "baked": ("float[1, frames, 4] x", "h = Relu (x)\n [scale] y = Mul (h, table968)"),
    "baked after a stride": (
        "float[batch, 4, frames] x",
        """h = MaxPool <kernel_shape = [4], strides = [4]> (x)
        t = Transpose <perm = [0, 2, 1]> (h)
        [scale] y = Mul (t, table968)""",
    ),
    "baked image": (
        "float[1, 1, height, width] x",
        "[positions] y = Add (x, picture)",
    ),
    "baked reshape": ("float[1, frames, 4] x", "[fold] y = Reshape (x, folded)"),
    # Faster R-CNN's pyramid adds a level to the doubled one above it.
    "pyramid": (
        "float[1, 1, height, width] x",
        """fine = MaxPool <kernel_shape = [1, 1], strides = [1, 1]> (x)
        coarse = MaxPool <kernel_shape = [1, 1], strides = [32, 32]> (x)
        up = Resize (coarse, , times32)
        [merge] y = Add (fine, up)""",
    ),
    # cplxmodule's CplxConv1d.
    "slice": (
        "float[batch, 4, frames] x",
        """shape = Shape (x)
        half = Gather (shape, one)
        [cut] y = Slice (x, first, half, second)""",
    ),
    "table": (
        "float[1, frames, 4] x",
        """n = Shape <start = 1, end = 2> (x)
        t = Slice (table968, first, n)
        y = Add (x, t)""",
    ),
    "history": (
        "float[batch, frames] x",
        "[noise] n = RandomUniformLike <seed = 1.0> (x)\n y = Add (x, n)",
    ),
    "padding": (SPEECH, "[average] m = ReduceMean (x, second)\n y = Sub (x, m)"),
    "neighbours": (
        "float[batch, frames] x",
        "[loudest] m = ReduceMax <keepdims = 0> (x)\n y = Div (x, m)",
    ),
    "sound": (SPEECH, MASKED + "h = Mul (x, mask)\n m = ReduceSum (h, second)\n y = Sub (h, m)"),
    "sound convolution": ("float[batch, 1, samples] x", "y = Conv (x, kernel)"),
}
CONSTANTS = {
    "table968": np.ones((968, 4), np.float32),
    "picture": np.ones((75, 333), np.float32),
    "kernel": np.ones((1, 1, 40), np.float32),
    "times32": np.float32([1, 1, 32, 32]),
    "folded": np.int64([1, 121, 32]),
    "zero": np.int64(0),
    "one": np.int64(1),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "third": np.int64([2]),
}


@pytest.fixture
def write(tmp_path):
    def write(name):
        inputs, body = MODELS[name]
        header = '<ir_version: 10, opset_import: ["" : 21]>'
        model = onnx.parser.parse_model(f"{header} g ({inputs}) => (float[] y) {{ {body} }}")
        used = (each for each in CONSTANTS.items() if each[0] in body)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(v), n) for n, v in used
        )
        onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=True)
        return path

    return write


@pytest.fixture
def check(write, options):
    return lambda name, **ranges: check_graph(write(name), options, ranges, {})


def test_a_baked_length_is_found_though_no_sweep_would_hit_it(check):
    (found,) = check("baked").findings
    assert (found.kind, found.node, found.rule) == ("fixed-size", "scale", "only 968")
    assert found.shapes == {"h": [1, 967, 4], "table968": [968, 4]}
    assert "frames is 968" in found.message
    assert "frames=967, Mul node scale" in found.message


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("baked after a stride", {"frames": "3872 to 3875"}),
        ("baked image", {"height": "only 75", "width": "only 333"}),
        ("baked reshape", {"frames": "only 968"}),
    ],
)
def test_other_ways_to_bake_a_size_in(check, name, expected):
    assert {each.dimension: each.rule for each in check(name).findings} == expected


def test_the_rule_for_the_sizes_that_work_is_named(check):
    height, width = check("pyramid").findings
    assert (height.node, height.rule, width.rule) == ("merge", *["multiples of 32"] * 2)
    assert height.shapes == {"fine": [1, 1, 63, 64], "up": [1, 1, 64, 64]}


def test_a_range_says_which_sizes_must_work(check):
    assert not check("table").findings
    assert [each.rule for each in check("table", frames=(1, 5000)).findings] == ["at most 968"]
    assert "samples must be at least 40" in " ".join(check("sound convolution").notes)
    assert [f.rule for f in check("sound convolution", samples=(10, 99)).findings] == [
        "at least 40"
    ]


def test_a_model_that_never_runs_has_its_node_and_input_named(check):
    (found,) = check("slice").findings
    assert (found.kind, found.node, found.shapes["half"]) == ("never-runs", "cut", [])
    assert "`ends`, the tensor half" in found.message


@pytest.mark.parametrize(
    ("kind", "node"), [("history", "noise"), ("padding", "average"), ("neighbours", "loudest")]
)
def test_what_a_result_depends_on_is_traced_to_its_node(check, kind, node):
    assert [(each.kind, each.node) for each in check(kind).findings] == [(kind, node)]


def test_a_failure_on_every_other_run_is_history(check):
    """As 68-versus-13 was reported: a shape that has run before fails when it comes back."""
    real_run = StockSession.run

    def run(session, feeds):
        seen = vars(session).setdefault("seen", [])
        seen.append(feeds["x"].shape)
        return real_run(session, {"x": feeds["x"][0]} if seen.count(seen[-1]) > 1 else feeds)

    with mock.patch.object(StockSession, "run", run):
        (found,) = check("sound convolution").findings
    assert (found.kind, "run 3 fails" in found.message) == ("history", True)


@pytest.mark.parametrize("name", ["sound", "sound convolution"])
def test_a_sound_model_passes(check, name):
    report = check(name)
    assert not report.findings
    assert ("Padding changes nothing." in report.notes) == (name == "sound")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", ["funasr-layout", "2024"])
def test_the_stock_paraformer_is_flagged_and_ours_passes(options, name, device):
    options = replace(options, device=DeviceChoice(device))
    stock = check_graph(EXPORTS / name / "model.onnx", options, {}, {})
    assert {"padding", "history"} & {each.kind for each in stock.findings}
    assert not check_served(model_path(name), options, {}).findings


@pytest.mark.parametrize("name", ["demo-streaming", "sense-voice", "wav2vec2"])
def test_every_family_passes(options, name):
    assert not check_served(model_path(name), options, {"frames": (1, 100)}).findings


def test_serve_refuses_a_model_that_remembers(options):
    real_totals, runs = cif.running_totals, itertools.count()

    def drifting(weights):
        return real_totals(weights * np.float32(1 + next(runs) / 50))

    check_served("demo", options, {"frames": (9, 9)})
    with (
        mock.patch.object(cif, "running_totals", drifting),
        pytest.raises(SetupError, match=r"demo fails its check.*another result later"),
        serve(["demo"], options),
    ):
        pass


def test_serve_refuses_a_model_that_hears_its_padding(options):
    real_rows = padding.describe_rows

    def unmasked(name, lengths, padded):
        return real_rows(name, np.full_like(lengths, padded), padded)

    check_served("demo", options, {"frames": (9, 9)})
    with (
        mock.patch.object(padding, "describe_rows", unmasked),
        pytest.raises(SetupError, match="demo fails its check"),
        serve(["demo"], replace(options, batch_size=4)),
    ):
        pass


def test_the_command_reports_in_words_or_json(write):
    status, lines, _ = paraserve("check", write("pyramid"), "--dim=height=64:128", "--dim=width=64")
    assert (status, "FOUND  It works only when height takes multiples of 32" in lines[-1]) == (
        1,
        True,
    )
    status, lines, _ = paraserve("check", write("sound"), "--format=json")
    assert (status, json.loads(lines[0])["passed"]) == (0, True)
    status, _, errors = paraserve("check", write("sound"), "--dim=time=1:9")
    assert (status, "It has: batch, frames" in errors) == (2, True)


@pytest.mark.parametrize(
    ("works", "rule"),
    [
        (lambda size: size % 2, "multiples of 2 plus 1"),
        (lambda size: -(-size // 16) % 2 == 0, "multiples of 32, or up to 15 less"),
        (lambda size: size in {3, 5, 90}, "sizes such as 3, 5, 90"),
    ],
)
def test_rules_in_words(works, rule):
    assert rules.describe({size: bool(works(size)) for size in range(1, 200)}) == rule
