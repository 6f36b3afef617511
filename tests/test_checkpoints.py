"""FunASR's own files: checkpoints, and exports that are not the usual ones."""

import json
import os
import pickle
import shutil
import zipfile

import numpy as np
import onnx
import pytest
import yaml

from paraserve.client import Config, Hotword
from paraserve.errors import SetupError
from paraserve.messages.jobs import Sentence, Utterance
from paraserve.models.loading import load_model
from paraserve.models.rebuild.torch_file import read_torch_file
from paraserve.models.rebuild.verify import decode
from paraserve.models.store.lookup import find_model
from paraserve.runtime.device import cpu
from support import CLIPS, EXPORTS, OFFLINE_EXPORTS, STREAMING_EXPORTS, clip, serve

CHECKPOINTS = EXPORTS / "checkpoints"
# Recorded by models/checkpoints.py.
FUNASR = json.loads((CHECKPOINTS / "funasr.json").read_text())


def best(model, name):
    return decode(model, clip(name)).ids[:, 0].tolist()


@pytest.mark.parametrize("device", ["cpu", "cuda-graphs"])
@pytest.mark.parametrize(
    "name", ["trained", "timing", "seaco", "seaco-onnx", "contextual", "contextual-onnx"]
)
def test_a_paraformer_gives_the_funasr_packages_tokens(load, name, device):
    loaded, expected = load(CHECKPOINTS / name, device=device), FUNASR[name.removesuffix("-onnx")]
    assert {each: best(loaded.model, each) for each in expected} == expected
    assert len({token for ids in expected.values() for token in ids}) > 30
    assert loaded.description.exact_times == name.startswith(("timing", "seaco"))
    assert ("backbone" in loaded.description.note) == name.startswith(("seaco", "contextual"))


def test_a_streaming_paraformer_gives_the_funasr_packages_tokens(load):
    model = load(CHECKPOINTS / "streaming").model
    assert sum(map(len, FUNASR["streaming"].values())) > 50
    for name, before_the_end in FUNASR["streaming"].items():
        assert best(model, name)[: len(before_the_end)] == before_the_end


def test_sense_voice_gives_the_funasr_packages_tokens(load):
    loaded = load(CHECKPOINTS / "sense-voice")
    assert loaded.description.vocabulary[3:6] == ["▁", "▁ab", "cd"]
    for name, ids in FUNASR["sense-voice"].items():
        languages = ["zh"]
        (frames,) = loaded.model.run([Utterance(clip(name), languages=languages, every_frame=True)])
        # Kana and hangul are struck out, since only Mandarin is allowed.
        allowed = ~np.isin(expected := np.array(ids[4:]), range(12, 23))
        assert allowed.mean() > 0.8
        np.testing.assert_array_equal(frames.ids[allowed, 0], expected[allowed])


def test_punctuation_gives_the_funasr_packages_marks(load):
    model = load(CHECKPOINTS / "punctuation").model
    for sentence, marks in FUNASR["punctuation"].items():
        assert model.run([Sentence(sentence.split())])[0].ids[:, 0].tolist() == marks


def test_a_checkpoint_is_served_in_int8_with_times_and_our_own_hotwords(options):
    with serve(
        [f"mine={CHECKPOINTS / 'seaco'}", str(CHECKPOINTS / "punctuation")], options
    ) as server:
        (model,) = server.client.models()
        config = Config("mine", word_times=True, punctuation=True, hotwords=[Hotword("一丁")])
        assert (model.name, model.precision, "SeACo" in model.note) == ("mine", "int8", True)
        assert server.client.recognize(CLIPS / "beijing.flac", config).segments[0].words


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(CHECKPOINTS / "timing", tmp_path / "my model")


def configure(folder, key, value):
    config = part = yaml.safe_load((folder / "config.yaml").read_text())
    *parents, last = key.split(".")
    for parent in parents:
        part = part[parent]
    part[last] = value
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def test_a_folder_that_training_wrote_finds_its_side_files_and_offers_each_checkpoint(load, folder):
    for key, name in (
        ("tokenizer_conf.token_list", "tokens.json"),
        ("frontend_conf.cmvn_file", "am.mvn"),
    ):
        configure(folder, key, str(CHECKPOINTS / "timing" / name))
        (folder / name).unlink()
    assert best(load(folder).model, "hello") == FUNASR["timing"]["hello"]
    average = (folder / "model.pt").rename(folder / "model.pt.avg10")
    assert best(load(average).model, "hello") == FUNASR["timing"]["hello"]
    (other := folder / "notes.txt").write_text("private")
    configure(folder, "tokenizer_conf.token_list", str(other))
    with pytest.raises(SetupError, match=r"needs tokens\.txt or tokens"):
        find_model(str(average))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model", "UniASR", "holds UniASR"),
        ("encoder", "ConformerEncoder", "sets encoder to ConformerEncoder"),
        ("predictor", "CifPredictor", "sets predictor to CifPredictor;"),
        ("encoder_conf.input_layer", "conv2d", "input_layer to conv2d"),
        ("decoder_conf.normalize_before", False, "normalize_before to false"),
        ("encoder_conf.lora_list", ["q"], "lora_list"),
        ("predictor_conf.use_cif1_cnn", True, "use_cif1_cnn"),
        ("predictor_conf.threshold", 0.9, "threshold to 0.9"),
        ("frontend_conf.snip_edges", False, "snip_edges"),
        ("encoder_conf.num_blocks", 50, "50 encoder layers, but the weights have 2"),
        ("decoder_conf.attention_heads", "many", "number for decoder_conf.attention_heads"),
    ],
)
def test_what_we_do_not_build_is_refused_by_name(folder, options, key, value, message):
    configure(folder, key, value)
    with pytest.raises(SetupError, match=message):
        load_model(find_model(str(folder)), cpu(), options)


@pytest.mark.parametrize("source", [CHECKPOINTS / "streaming", EXPORTS / "streaming"])
@pytest.mark.parametrize(
    ("pad_left", "noted"), [([0, 0], True), (0, True), (None, True), ([5], False), ([0, 5], False)]
)
def test_a_streaming_model_trained_for_look_back_says_that_it_gets_none(
    options, tmp_path, caplog, source, pad_left, noted
):
    folder = shutil.copytree(source, tmp_path / "mine")
    if pad_left is not None:
        configure(folder, "encoder_conf.pad_left", pad_left)
    with serve([str(folder)], options) as server:
        (model,) = server.client.models()
    assert ("no look-back" in model.note) == noted
    assert ("no look-back" in caplog.text) == noted


def add_jieba_words(folder):
    (folder / "jieba_usr_dict").write_text("北京\n", "utf-8")


def set_seg_jieba(folder):
    with (folder / "config.yaml").open("a") as config:
        config.write("seg_jieba: true\n")


def widen_vocabulary(folder):
    (folder / "tokens.json").write_text(json.dumps([*map(str, range(471_067))]))


def make_realtime(folder):
    if (folder / "model.pt").exists():
        configure(folder, "model", "CTTransformerStreaming")
        return
    model = onnx.load(folder / "model.onnx")
    for name in ("vad_masks", "sub_masks"):
        mask = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1, "n", "n"])
        model.graph.input.append(mask)
    onnx.save(model, folder / "model.onnx")


@pytest.mark.parametrize("source", [CHECKPOINTS / "punctuation", EXPORTS / "punctuation"])
@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (add_jieba_words, "jieba"),
        (set_seg_jieba, "jieba"),
        (widen_vocabulary, "jieba"),
        (make_realtime, "vad_realtime"),
    ],
)
def test_other_kinds_of_punctuation_model_are_refused(tmp_path, options, source, change, kind):
    folder = shutil.copytree(source, tmp_path / "marks")
    load_model(find_model(str(folder)), cpu(), options)  # A cached verdict must not let it pass.
    change(folder)
    with pytest.raises(SetupError, match=f"{kind}.*punct-zh-en"):
        load_model(find_model(str(folder)), cpu(), options)


def test_a_damaged_checkpoint_says_so(folder, options):
    whole = (path := folder / "model.pt").read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole[:100_000] + bytes(9) + whole[100_009:]):
        path.write_bytes(damaged)
        with pytest.raises(SetupError, match="not a whole file of weights"):
            load_model(find_model(str(folder)), cpu(), options)


def test_a_file_cannot_run_code(tmp_path):
    class Command:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with zipfile.ZipFile(path := tmp_path / "model.pt", "w") as archive:
        archive.writestr(
            "model/data.pkl", saved := pickle.dumps({"args": Command(), "n": np.ones(2)})
        )
    assert read_torch_file(path) == {}
    assert not (tmp_path / "ran").exists()
    pickle.loads(saved)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", [*OFFLINE_EXPORTS, *STREAMING_EXPORTS])
def test_an_export_whose_nodes_have_no_module_names_is_rebuilt(load, tmp_path, name):
    """PyTorch 1.12 named its nodes like this."""
    folder = shutil.copytree(EXPORTS / name, tmp_path / name)
    for path in folder.glob("*.onnx"):
        model = onnx.load(path)
        for index, node in enumerate(model.graph.node):
            node.name = f"{node.op_type}_{index}"
        onnx.save(model, path)
    nameless, named = load(folder), load(name)
    assert nameless.description.rebuilt
    np.testing.assert_equal(*(vars(decode(m.model, clip("weather"))) for m in (nameless, named)))
