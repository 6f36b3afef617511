"""Makes a tiny random wav2vec2, and records what transformers computes with it, for the tests."""

import json
import string
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "tests/exports/wav2vec2"
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase, "'"]


def main() -> None:
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        conv_dim=[32] * 7,
        num_conv_pos_embedding_groups=2,
        num_conv_pos_embeddings=32,
    )
    model = transformers.Wav2Vec2ForCTC(config).eval()
    extractor = transformers.Wav2Vec2FeatureExtractor()
    samples, rate = soundfile.read(
        ROOT / "server/paraserve/bundled/clips/hello.flac", dtype="float32"
    )
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.1
        model.lm_head.weight *= 4
        inputs = extractor(samples, sampling_rate=rate, return_tensors="pt")
        scores = model(**inputs).logits[0].log_softmax(-1)
    model.save_pretrained(FOLDER)
    extractor.save_pretrained(FOLDER)
    (FOLDER / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(TOKENS)}))
    np.save(FOLDER / "hello-scores.npy", scores.numpy())


if __name__ == "__main__":
    main()
