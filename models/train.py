"""Trains a toy Paraformer on the bank that synthesis.py made, and exports it."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import network
from corpus import Corpus, Utterance
from lexicon import END_ID, TOKENS
from synthesis import load_bank

SMALL = {
    "width": 96,
    "heads": 2,
    "hidden": 256,
    "encoder_layers": 4,
    "decoder_layers": 2,
    "attending_layers": 2,
}
BATCH_SECONDS = 80
CTC_WEIGHT = 0.3
LEFT, CENTRE, RIGHT = 5, 10, 5
WINDOW = LEFT + CENTRE + RIGHT


def mask(lengths: Tensor, width: int) -> Tensor:
    return torch.arange(width) < lengths[:, None]


def encode(model: torch.nn.Module, rows: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    encoder = model.encoder
    hidden = encoder.encoders0(rows, valid[:, None])[0]
    hidden = encoder.after_norm(encoder.encoders(hidden, valid[:, None])[0]) * valid[..., None]
    return hidden, network.alphas_before_sigmoid(model, hidden).sigmoid() * valid


def position_encoding(first: Tensor, count: int) -> Tensor:
    half = network.FEATURE_WIDTH // 2
    angles = (first[:, None] + torch.arange(count))[..., None] * 1e4 ** -torch.linspace(0, 1, half)
    return torch.cat([angles.sin(), angles.cos()], -1)


def encode_in_windows(
    model: torch.nn.Module, rows: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Encodes as a live stream does. Returns the centres' states and alphas, then all windows."""
    batch, count = len(rows), -(-(rows.shape[1] + RIGHT) // CENTRE)
    after = count * CENTRE - rows.shape[1]
    rows = rows * mask(lengths, rows.shape[1])[..., None]
    windows = functional.pad(rows, (0, 0, LEFT + RIGHT, after)).unfold(1, WINDOW, CENTRE)
    valid = mask(lengths + LEFT + RIGHT, count * CENTRE + LEFT + RIGHT).unfold(1, WINDOW, CENTRE)
    hidden, alphas = encode(model, windows.transpose(2, 3).flatten(0, 1), valid.flatten(0, 1))
    hidden, alphas = hidden.unflatten(0, (batch, count)), alphas.unflatten(0, (batch, count))
    centre = slice(LEFT, LEFT + CENTRE)
    return (
        hidden[:, :, centre].flatten(1, 2),
        alphas[:, :, centre].flatten(1, 2),
        hidden.flatten(1, 2),
        valid.flatten(1, 2),
    )


def close_with_end_token(utterance: Utterance) -> Utterance:
    """Gives the last two rows to an end token, as the published offline models do."""
    takes, counts = utterance.take_of_row.copy(), list(utterance.tokens_in_take)
    if takes[-2:].any():
        counts[-1] += 1
    else:
        counts.append(1)
    takes[-2:] = len(counts)
    return Utterance(utterance.rows, [*utterance.token_ids, END_ID], takes, counts)


def losses(
    model: torch.nn.Module, shape: network.Shape, cmvn: network.Cmvn, batch: list[Utterance]
) -> dict[str, Tensor]:
    def padded(values: list, fill: int = 0) -> Tensor:
        return pad_sequence([torch.as_tensor(np.array(each)) for each in values], True, fill)

    streaming = shape.kind == "streaming"
    spoken = torch.tensor([len(each.token_ids) for each in batch])
    if not streaming:
        batch = [close_with_end_token(each) for each in batch]
    lengths = torch.tensor([len(each.rows) for each in batch])
    targets = padded([[*each.token_ids, -1] for each in batch], -1)
    counts = (targets >= 0).sum(1)
    takes = padded([each.take_of_row for each in batch])
    rows = padded([cmvn(each.rows) for each in batch]) * shape.width**0.5
    first = 1 + torch.randint(1000, (len(batch),)) * (torch.rand(len(batch)) < 0.5) * streaming
    rows += position_encoding(first, rows.shape[1])

    if streaming:
        hidden, alphas, memory, memory_valid = encode_in_windows(model, rows, lengths)
        takes = functional.pad(takes, (RIGHT, alphas.shape[1] - takes.shape[1] - RIGHT))
        lengths = lengths + RIGHT
    else:
        memory_valid = mask(lengths, rows.shape[1])
        memory, alphas = hidden, _ = encode(model, rows, memory_valid)

    # Each take's alphas must add up to its token count, which keeps tokens where they are spoken.
    wanted = padded([[0, *each.tokens_in_take] for each in batch]).float()
    sums = torch.zeros_like(wanted).scatter_add(1, takes, alphas)
    drift = (alphas.sum(1) - counts).abs().sum()

    # The decoder learns from corrected alphas, shifted by the drift that builds up in use.
    scaled = alphas * (wanted / sums.clamp(min=1e-3)).gather(1, takes)
    shift = (torch.randn(len(batch)) * 0.1).clamp(-0.3, 0.3)
    embeds = network.cif_weights(scaled, targets.shape[1], shift[:, None]) @ hidden
    visible = memory_valid[:, None].expand(-1, targets.shape[1], -1)
    if streaming:
        ends = torch.arange(1.0, targets.shape[1] + 1).repeat(len(batch), 1)
        fired = torch.searchsorted(scaled.detach().cumsum(1) + shift[:, None], ends).minimum(
            lengths[:, None] - 1
        )
        visible = visible & (torch.arange(memory.shape[1]) // WINDOW == fired[..., None] // CENTRE)
    decoder, token_valid = model.decoder, (targets >= 0)[..., None].float()
    state = decoder.decoders(embeds, token_valid, memory, visible)[0]
    state = decoder.decoders3(state, token_valid, memory, visible)[0]
    logits = decoder.output_layer(decoder.after_norm(state))

    frame_scores = model.ctc_head(hidden).log_softmax(-1).transpose(0, 1)
    ctc = functional.ctc_loss(
        frame_scores, targets.clamp(min=0), lengths, spoken, reduction="sum", zero_infinity=True
    )
    tokens = functional.cross_entropy(
        logits.transpose(1, 2), targets, ignore_index=-1, reduction="sum", label_smoothing=0.02
    )
    parts = {
        "tokens": tokens,
        "ctc": ctc * CTC_WEIGHT,
        "alphas": (sums - wanted).abs().sum() + drift * 0.5,
    }
    return {name: loss / counts.sum().clamp(min=1) for name, loss in parts.items()}


def train(shape: network.Shape, corpus: Corpus, steps: int) -> tuple[torch.nn.Module, network.Cmvn]:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    cmvn = network.Cmvn.measure(np.vstack([corpus.utterance(5).rows for _ in range(300)]))
    model = network.build(shape, len(TOKENS))
    model.ctc_head = torch.nn.Linear(shape.width, len(TOKENS))
    torch.nn.init.constant_(model.predictor.cif_output.bias, -1.5)
    optimiser = torch.optim.AdamW(
        model.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 2.5e-3, total_steps=steps, pct_start=0.06, cycle_momentum=False
    )
    started = time.monotonic()
    for step in range(steps):
        # Short utterances teach the alignment first.
        longest = 3 if step < steps // 10 else rng.choice([3, 8, 30], p=[0.45, 0.43, 0.12])
        seconds = rng.uniform(longest / 3, longest)
        batch = [corpus.utterance(seconds) for _ in range(round(BATCH_SECONDS / seconds))]
        parts = losses(model, shape, cmvn, batch)
        optimiser.zero_grad()
        sum(parts.values()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimiser.step()
        schedule.step()
        if step % 200 == 0:
            report = " ".join(f"{name} {loss.item():.3f}" for name, loss in parts.items())
            print(f"step {step} after {time.monotonic() - started:.0f} s: {report}", flush=True)
    del model.ctc_head
    return model.eval(), cmvn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["offline", "streaming"])
    parser.add_argument("speech", type=Path, help="the folder that synthesis.py wrote")
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=7000)
    arguments = parser.parse_args()
    shape = network.Shape(kind=arguments.kind, **SMALL)
    corpus = Corpus(load_bank(arguments.speech / "train.pickle"), seed=0)
    model, cmvn = train(shape, corpus, arguments.steps)
    torch.save(model.state_dict(), arguments.speech / f"{shape.kind}.pt")
    network.export_funasr_layout(model, shape, TOKENS, cmvn, arguments.output, int8=False)
    network.convert_to_sherpa_layout(shape, TOKENS, cmvn, arguments.output)


if __name__ == "__main__":
    main()
