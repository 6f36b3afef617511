"""Reads a FunASR checkpoint with its config.yaml, and refuses what our graphs do not build."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paraserve.errors import SetupError
from paraserve.models.rebuild.torch_file import read_torch_file
from paraserve.models.rebuild.weights import Tensors, Weights
from paraserve.models.store.side_files import NOTHING, look_up, require

# The first is what FunASR takes if the setting is left out.
_SUPPORTED = {
    "encoder": ("SANMEncoder", "SANMEncoderChunkOpt", "SenseVoiceEncoderSmall"),
    "decoder": ("ParaformerSANMDecoder", "ContextualParaformerDecoder"),
    "predictor": ("CifPredictorV2", "CifPredictorV3"),
    "frontend": ("WavFrontend", "WavFrontendOnline"),
    "normalize": NOTHING,
    "jieba_usr_dict": NOTHING,
    "model_conf.blank_id": ("0",),
    "encoder_conf.positionwise_layer_type": ("linear",),
    "encoder_conf.selfattention_layer_type": ("sanm",),
    "encoder_conf.interctc_use_conditioning": ("false",),
    "predictor_conf.threshold": ("1.0", "1"),
    **{
        f"{part}_conf.{key}": values
        for part in ("encoder", "decoder")
        for key, values in (
            ("normalize_before", ("true",)),
            ("concat_after", ("false",)),
            ("lora_list", NOTHING),
        )
    },
}
_DEFAULTS = {
    "encoder": {"attention_heads": 4, "sanm_shfit": 0},
    "decoder": {"attention_heads": 4, "sanm_shfit": 0},
    "predictor": {
        "l_order": 1,
        "tail_threshold": 0,
        "smooth_factor": 1,
        "noise_threshold": 0,
        "smooth_factor2": 1,
        "noise_threshold2": 0,
    },
}


def read_checkpoint(path: Path, config: Mapping[str, Any]) -> Weights:
    """Its settings are named as in the config, such as `encoder.attention_heads`."""
    where = path.with_name("config.yaml")
    for key, values in _SUPPORTED.items():
        require(where, config, key, values)
    is_sense_voice = config.get("encoder") == "SenseVoiceEncoderSmall"
    if not is_sense_voice:
        require(where, config, "encoder_conf.input_layer", ("pe", "pe_online"), "conv2d")
    if config.get("predictor") == "CifPredictorV3":
        require(where, config, "predictor_conf.upsample_type", ("cnn_blstm",), "cnn")
        require(where, config, "predictor_conf.use_cif1_cnn", ("false",), "true")
    if config.get("decoder") == "ContextualParaformerDecoder":
        require(where, config, "model_conf.bias_encoder_type", ("lstm",))
        require(where, config, "model_conf.use_decoder_embedding", ("false",))

    tensors = read_torch_file(path)
    if adapter := next((name for name in tensors if "lora_" in name), None):
        raise SetupError(f"{path} holds a LoRA adapter ({adapter}); merge it into the weights.")
    _check_depth(where, config, tensors, "encoder")
    if not is_sense_voice:
        _check_depth(where, config, tensors, "decoder")
    return Weights(
        tensors, _settings(where, config) | {"epsilon": 1e-5 if is_sense_voice else 1e-12}
    )


def _settings(where: Path, config: Mapping[str, Any]) -> dict[str, float]:
    settings = {}
    for part, defaults in _DEFAULTS.items():
        given = config.get(f"{part}_conf") or {}
        for key, default in defaults.items():
            try:
                settings[f"{part}.{key}"] = float(given.get(key, default))
            except (TypeError, ValueError):
                raise SetupError(f"{where} needs a number for {part}_conf.{key}.") from None
    return settings


def _check_depth(where: Path, config: Mapping[str, Any], tensors: Tensors, part: str) -> None:
    """Training can leave layers out of what it saves, and the rest would run without them."""
    layer = re.compile(rf"{part}\.({part}s[02]?\.\d+|last_decoder)\.norm1\.weight")
    found = str(sum(bool(layer.fullmatch(name)) for name in tensors))
    if (wanted := look_up(config, f"{part}_conf.num_blocks") or found) != found:
        raise SetupError(f"{where} asks for {wanted} {part} layers, but the weights have {found}.")
