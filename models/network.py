"""Builds a model from the funasr package's classes and exports it as the publishers do."""

import copy
import functools
import inspect
import json
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import numpy as np
import onnx
import torch
import yaml
from funasr.register import tables
from funasr.utils import export_utils

LFR_WINDOW, LFR_SHIFT = 7, 6
FEATURE_WIDTH = 560

Kind = Literal["offline", "timing", "seaco", "contextual", "streaming", "sense-voice"]
_MODEL_CLASSES = {
    "offline": "Paraformer",
    "timing": "BiCifParaformer",
    "seaco": "SeacoParaformer",
    "contextual": "ContextualParaformer",
    "streaming": "ParaformerStreaming",
    "sense-voice": "SenseVoiceSmall",
}


@dataclass(frozen=True)
class Shape:
    """The defaults are Paraformer-large's."""

    kind: Kind = "offline"
    width: int = 512
    heads: int = 4
    hidden: int = 2048
    encoder_layers: int = 50
    decoder_layers: int = 16
    attending_layers: int = 16
    kernel: int = 11
    encoder_shift: int = 0
    tail: float = 0.45
    second_encoder_layers: int = 20
    """SenseVoice only."""


@dataclass(frozen=True)
class Cmvn:
    neg_mean: np.ndarray
    inv_stddev: np.ndarray

    @classmethod
    def measure(cls, rows: np.ndarray) -> "Cmvn":
        return cls(-rows.mean(axis=0), 1 / rows.std(axis=0))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows + self.neg_mean) * self.inv_stddev


def stack(mel: np.ndarray) -> np.ndarray:
    """Low frame rate: every sixth frame, with three on each side."""
    index = np.arange(0, len(mel), LFR_SHIFT)[:, None] + np.arange(LFR_WINDOW) - LFR_WINDOW // 2
    return mel[index.clip(0, len(mel) - 1)].reshape(len(index), -1)


def config(shape: Shape) -> dict[str, Any]:
    """The contents of FunASR's config.yaml."""
    streaming = shape.kind == "streaming"
    layer = {
        "attention_heads": shape.heads,
        "linear_units": shape.hidden,
        "kernel_size": shape.kernel,
        "dropout_rate": 0.0,
    }
    predictor = {
        "idim": shape.width,
        "threshold": 1.0,
        "l_order": 1,
        "r_order": 1,
        "tail_threshold": shape.tail,
    }
    if timed := shape.kind in {"timing", "seaco"}:
        predictor |= {
            "smooth_factor2": 0.25,
            "noise_threshold2": 0.01,
            "upsample_times": 3,
            "use_cif1_cnn": False,
            "upsample_type": "cnn_blstm",
        }
    settings = {
        "model": _MODEL_CLASSES[shape.kind],
        "model_conf": {"ctc_weight": 0.0, "predictor_bias": 1},
        "encoder": "SANMEncoderChunkOpt" if streaming else "SANMEncoder",
        "encoder_conf": {
            **layer,
            "output_size": shape.width,
            "num_blocks": shape.encoder_layers,
            "input_layer": "pe_online" if streaming else "pe",
            "sanm_shfit": shape.encoder_shift,
        },
        "decoder": "ParaformerSANMDecoder",
        "decoder_conf": {
            **layer,
            "num_blocks": shape.decoder_layers,
            "att_layer_num": shape.attending_layers,
            "sanm_shfit": shape.kernel // 2 if streaming else 0,
        },
        "predictor": "CifPredictorV3" if timed else "CifPredictorV2",
        "predictor_conf": predictor,
        "frontend": "WavFrontendOnline" if streaming else "WavFrontend",
        "frontend_conf": {
            "fs": 16000,
            "window": "hamming",
            "n_mels": 80,
            "frame_length": 25,
            "frame_shift": 10,
            "lfr_m": LFR_WINDOW,
            "lfr_n": LFR_SHIFT,
            "dither": 0.0,
        },
    }
    if shape.kind in {"seaco", "contextual"}:
        settings["model_conf"]["inner_dim"] = shape.width
    if shape.kind == "seaco":
        settings["model_conf"]["NO_BIAS"] = 0
        settings["seaco_decoder"] = settings["decoder"]
        settings["seaco_decoder_conf"] = layer | {"use_output_layer": False, "wo_input_layer": True}
    if shape.kind == "contextual":
        settings["decoder"] = "ContextualParaformerDecoder"
    if shape.kind == "sense-voice":
        settings["encoder"] = "SenseVoiceEncoderSmall"
        settings["encoder_conf"]["tp_blocks"] = shape.second_encoder_layers
    return settings


def build(shape: Shape, vocabulary_size: int) -> torch.nn.Module:
    settings = config(shape)
    model_class = tables.model_classes[settings["model"]]
    return model_class(
        **settings, **settings["model_conf"], input_size=FEATURE_WIDTH, vocab_size=vocabulary_size
    )


def alphas_before_sigmoid(model: torch.nn.Module, hidden: torch.Tensor) -> torch.Tensor:
    predictor = model.predictor
    context = predictor.cif_conv1d(predictor.pad(hidden.transpose(1, 2))).relu()
    return predictor.cif_output(context.transpose(1, 2)).squeeze(-1)


def cif_weights(
    alphas: torch.Tensor, num_tokens: int, start: torch.Tensor | float = 0
) -> torch.Tensor:
    """How much of each row goes to each token: [batch, tokens, rows]."""
    ends = (alphas.cumsum(1) + start)[:, None]
    starts = ends - alphas[:, None]
    tokens = torch.arange(num_tokens)[:, None]
    return (torch.minimum(ends, tokens + 1) - torch.maximum(starts, tokens)).clamp(min=0)


def run_exporter(model: torch.nn.Module, folder: Path, *, int8: bool, **classes: str) -> None:
    """Runs funasr's exporter. `int8` adds files made by its own quantisation recipe."""
    exporter = getattr(export_utils, "export", None) or export_utils.export_onnx  # The 2024 name.
    export = torch.onnx.export
    # The published files come from the TorchScript exporter, which is no longer the default.
    if "dynamo" in inspect.signature(export).parameters:
        export = functools.partial(export, dynamo=False)
    with mock.patch("torch.onnx.export", export), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exporter(
            copy.deepcopy(model).eval(),
            quantize=int8,
            output_dir=str(folder),
            init_param=tempfile.gettempdir(),
            device="cpu",
            max_seq_len=512,
            **classes,
        )


def export_funasr_layout(
    model: torch.nn.Module, shape: Shape, tokens: list[str], cmvn: Cmvn, folder: Path, *, int8: bool
) -> None:
    classes = {part: config(shape)[part] for part in ("encoder", "predictor", "decoder")}
    run_exporter(model, folder, int8=int8, **classes)
    write_side_files(shape, tokens, cmvn, folder)


def write_side_files(shape: Shape, tokens: list[str], cmvn: Cmvn, folder: Path) -> None:
    (folder / "config.yaml").write_text(yaml.safe_dump(config(shape)))
    (folder / "tokens.json").write_text(json.dumps(tokens, ensure_ascii=False), encoding="utf-8")
    (folder / "am.mvn").write_text(
        f"<Nnet>\n<Splice> {FEATURE_WIDTH} {FEATURE_WIDTH}\n[ 0 ]\n"
        f"<AddShift> {FEATURE_WIDTH} {FEATURE_WIDTH}\n"
        f"<LearnRateCoef> 0 [ {_numbers(cmvn.neg_mean, ' ')} ]\n"
        f"<Rescale> {FEATURE_WIDTH} {FEATURE_WIDTH}\n"
        f"<LearnRateCoef> 0 [ {_numbers(cmvn.inv_stddev, ' ')} ]\n</Nnet>\n"
    )


def convert_to_sherpa_layout(shape: Shape, tokens: list[str], cmvn: Cmvn, folder: Path) -> None:
    """Moves the side files' contents into the graph's metadata, and renames the graphs."""
    metadata = {
        "model_type": "paraformer",
        "vocab_size": len(tokens),
        "lfr_window_size": LFR_WINDOW,
        "lfr_window_shift": LFR_SHIFT,
        "neg_mean": _numbers(cmvn.neg_mean, ","),
        "inv_stddev": _numbers(cmvn.inv_stddev, ","),
    }
    if shape.kind == "streaming":
        metadata |= {
            "encoder_output_size": shape.width,
            "decoder_num_blocks": shape.decoder_layers,
            "decoder_kernel_size": shape.kernel,
        }
    if shape.kind == "sense-voice":
        languages = {"auto": 0, "zh": 3, "en": 4, "yue": 7, "ja": 11, "ko": 12, "nospeech": 13}
        metadata |= {f"lang_{name}": row for name, row in languages.items()}
        metadata |= {
            "model_type": "sense_voice_ctc",
            "normalize_samples": 0,
            "with_itn": 14,
            "without_itn": 15,
        }
    for path in list(folder.glob("*.onnx")):
        graph = onnx.load(path)
        name = path.name.replace("_quant", ".int8")
        if name.startswith("model"):
            onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
        if shape.kind == "streaming":
            name = name.replace("model", "encoder")
        if shape.kind == "sense-voice":
            del graph.graph.output[1]
        path.unlink()
        onnx.save(graph, folder / name)
    lines = "".join(f"{token} {index}\n" for index, token in enumerate(tokens))
    (folder / "tokens.txt").write_text(lines, encoding="utf-8")
    for name in ("config.yaml", "tokens.json", "am.mvn"):
        (folder / name).unlink()


def _numbers(values: np.ndarray, separator: str) -> str:
    return separator.join(f"{value:.7g}" for value in values)
