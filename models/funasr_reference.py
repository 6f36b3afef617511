"""Records the tokens that the funasr-onnx package streams from each test model, for the tests."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import soundfile
import yaml
from funasr_onnx import paraformer_online_bin

ROOT = Path(__file__).parents[1]
BUNDLED, EXPORTS = ROOT / "server/paraserve/bundled", ROOT / "tests/exports"
MODELS = [BUNDLED / "demo-streaming", EXPORTS / "streaming", EXPORTS / "2024-streaming"]
CHUNK_SAMPLES = 9600
# Leftovers that end in one short window, and one that FunASR ends in its own way.
SAME_ENDINGS, OTHER_ENDING = (1000, 4700), 8000


def in_funasr_layout(folder: Path, scratch: Path) -> Path:
    if (folder / "config.yaml").exists():
        return folder
    shutil.copy(folder / "encoder.onnx", scratch / "model.onnx")
    shutil.copy(folder / "decoder.onnx", scratch)
    metadata = {each.key: each.value for each in onnx.load(folder / "encoder.onnx").metadata_props}
    config = yaml.safe_load((EXPORTS / "streaming/config.yaml").read_text())
    config["encoder_conf"]["output_size"] = int(metadata["encoder_output_size"])
    config["decoder_conf"]["num_blocks"] = int(metadata["decoder_num_blocks"])
    config["decoder_conf"]["kernel_size"] = int(metadata["decoder_kernel_size"])
    (scratch / "config.yaml").write_text(yaml.safe_dump(config))
    (scratch / "tokens.json").write_text(json.dumps(["x"] * int(metadata["vocab_size"])))
    (scratch / "am.mvn").write_text(
        "".join(
            f"<{tag}>\n<LearnRateCoef> 0 [ {metadata[key].replace(',', ' ')} ]\n"
            for tag, key in (("AddShift", "neg_mean"), ("Rescale", "inv_stddev"))
        )
    )
    return scratch


def stream(model: paraformer_online_bin.Paraformer, samples: np.ndarray) -> dict[str, list[int]]:
    heard: dict[str, list[int]] = {"before_ending": [], "ending": []}
    cache: dict[str, object] = {}
    for start in range(0, len(samples), CHUNK_SAMPLES):
        last = start + CHUNK_SAMPLES >= len(samples)
        ids = heard["ending" if last else "before_ending"]
        # Take the ids before the package turns them into text.
        model.decode = lambda logits, _, ids=ids: ids.extend(logits[0].argmax(-1).tolist()) or []
        model(samples[start : start + CHUNK_SAMPLES], param_dict={"cache": cache, "is_final": last})
    return heard


def main() -> None:
    cases: dict[str, list[dict[str, object]]] = {}
    for folder in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            path = in_funasr_layout(folder, Path(scratch))
            model = paraformer_online_bin.Paraformer(str(path), intra_op_num_threads=1)
        for clip in sorted((BUNDLED / "clips").glob("*.flac")):
            samples, _ = soundfile.read(clip, dtype="float32")
            for leftover in (*SAME_ENDINGS, OTHER_ENDING):
                length = (len(samples) - leftover) // CHUNK_SAMPLES * CHUNK_SAMPLES + leftover
                case = {
                    "clip": clip.stem,
                    "samples": length,
                    "same_ending": leftover in SAME_ENDINGS,
                }
                cases.setdefault(folder.name, []).append(case | stream(model, samples[:length]))
    (EXPORTS / "funasr-onnx.json").write_text(json.dumps(cases, separators=(",", ":")))


if __name__ == "__main__":
    main()
