"""Exports Parakeet for sherpa-onnx, the peer of `bench/files.py parakeet`, in three precisions."""

import argparse
import logging
import tempfile
from pathlib import Path

import onnx
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic

REPOSITORY = "nvidia/parakeet-tdt-0.6b-v3"


class Part(torch.nn.Module):
    def __init__(self, model: transformers.ParakeetForTDT) -> None:
        super().__init__()
        self.model = model


class Encoder(Part):
    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, ...]:
        mask = torch.arange(features.shape[2]) < lengths[:, None]
        encoded = self.model.encoder(features.transpose(1, 2), mask)
        return encoded.last_hidden_state.transpose(1, 2), encoded.attention_mask.sum(1)


class Decoder(Part):
    def forward(
        self, tokens: torch.Tensor, lengths: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        decoder = self.model.decoder
        output, state = decoder.lstm(decoder.embedding(tokens), (hidden, cell))
        return output.transpose(1, 2), lengths + 0, *state


class Joiner(Part):
    def forward(self, encoded: torch.Tensor, decoded: torch.Tensor) -> torch.Tensor:
        return self.model.joint(
            self.model.decoder.decoder_projector(decoded.transpose(1, 2))[:, None],
            self.model.encoder_projector(encoded.transpose(1, 2))[:, :, None],
        )


def export(
    part: Part, inputs: list[torch.Tensor], axes: list[list[int]], path: Path, metadata: dict
) -> None:
    """`axes` lists each input's dynamic axes."""
    names = [f"input_{index}" for index in range(len(inputs))]
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        # Beyond 2 GB, the exporter writes a file for each weight.
        torch.onnx.export(
            part.eval(),
            tuple(inputs),
            loose := f"{scratch}/{path.name}",
            input_names=names,
            dynamic_axes=dict(zip(names, axes, strict=True)),
            opset_version=17,
            dynamo=False,
        )
        graph = onnx.load(loose)
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
    path.with_suffix(".weights").unlink(missing_ok=True)  # Saving would append to it.
    onnx.save(graph, path, save_as_external_data=True, location=f"{path.stem}.weights")


def pointwise_as_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """Integer convolutions are slow, and integer products are not."""
    weights, nodes = {each.name: each for each in model.graph.initializer}, []
    for node in model.graph.node:
        if node.op_type != "Conv" or "pointwise" not in node.name:
            nodes.append(node)
            continue
        (source, name), (result,) = node.input, node.output
        matrix = onnx.numpy_helper.to_array(weights[name])[..., 0].T
        weights[name].CopyFrom(onnx.numpy_helper.from_array(matrix, name))
        nodes += [
            onnx.helper.make_node("Transpose", [source], [f"{result}_in"], perm=[0, 2, 1]),
            onnx.helper.make_node("MatMul", [f"{result}_in", name], [f"{result}_out"], node.name),
            onnx.helper.make_node("Transpose", [f"{result}_out"], [result], perm=[0, 2, 1]),
        ]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def quantise(path: Path) -> None:
    """sherpa-onnx's published recipe, and signed 7-bit weights for each channel."""
    published = QuantType.QUInt8 if path.stem == "encoder" else QuantType.QInt8
    quantize_dynamic(path, path.with_suffix(".int8.onnx"), weight_type=published)
    quantize_dynamic(
        pointwise_as_products(onnx.load(path)),
        path.with_suffix(".signed.onnx"),
        ["MatMul", "LSTM"],
        per_channel=True,
        reduce_range=True,
        weight_type=QuantType.QInt8,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    (folder := parser.parse_args().folder).mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    model = transformers.ParakeetForTDT.from_pretrained(REPOSITORY, attn_implementation="eager")
    config, encoder = model.config, model.config.encoder_config
    metadata = {
        "model_type": "EncDecRNNTBPEModel",
        "url": REPOSITORY,  # sherpa-onnx looks for "tdt" here.
        "vocab_size": config.vocab_size - 1,
        "normalize_type": "per_feature",
        "feat_dim": encoder.num_mel_bins,
        "subsampling_factor": encoder.subsampling_factor,
        "pred_rnn_layers": config.num_decoder_layers,
        "pred_hidden": config.decoder_hidden_size,
    }
    state = torch.zeros(config.num_decoder_layers, 1, config.decoder_hidden_size)
    token = torch.ones(1, 1, dtype=torch.int32)
    features = [torch.randn(2, encoder.num_mel_bins, 200), torch.tensor([200, 150])]
    frames = [torch.randn(1, width, 1) for width in (encoder.hidden_size, state.shape[2])]
    parts = {
        "encoder": (Encoder, features, [[0, 2], [0]]),
        "decoder": (Decoder, [token, token[0], state, state.clone()], [[0], [0], [1], [1]]),
        "joiner": (Joiner, frames, [[0], [0]]),
    }
    for name, (part, inputs, axes) in parts.items():
        export(part(model), inputs, axes, folder / f"{name}.onnx", metadata)
        quantise(folder / f"{name}.onnx")
    tokens = transformers.AutoTokenizer.from_pretrained(REPOSITORY).convert_ids_to_tokens(
        range(config.vocab_size - 1)
    )
    lines = (f"{token} {index}\n" for index, token in enumerate([*tokens, "<blk>"]))
    (folder / "tokens.txt").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main()
