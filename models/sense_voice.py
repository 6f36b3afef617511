"""Makes a SenseVoice with random weights behave like one: tags first, then sparse varied text."""

import itertools

import numpy as np
import torch

LANGUAGE_ROWS = {"zh": 3, "en": 4, "yue": 7, "ja": 11, "ko": 12}
TAGS = [*LANGUAGE_ROWS, "HAPPY", "Speech", "withitn", "woitn"]
BLANK_SHARE = 0.72


def vocabulary(size: int) -> list[str]:
    pieces = ["▁", "▁ab", "cd", "▁ef", "gh", "▁i", "5", "。", ",", *"あいうかきアイ가나다", "▁라"]
    characters = [chr(0x4E00 + index) for index in range(size - len(pieces) - len(TAGS) - 3)]
    return ["<unk>", "<s>", "</s>", *pieces, *characters, *(f"<|{tag}|>" for tag in TAGS)]


def calibrate(model: torch.nn.Module, clips: list[np.ndarray]) -> None:
    """Fits the tags' outputs to the prompt's rows. Left to itself, it detects Japanese."""
    model.embed.weight.normal_(0, 2)
    prompts, speech, wanted = [], [], []
    settings = itertools.product(
        [("ja", 0), *LANGUAGE_ROWS.items()], [("withitn", 14), ("woitn", 15)]
    )
    for rows, ((language, language_row), (style, style_row)) in zip(
        itertools.cycle(clips), settings
    ):
        prompt = model.embed(torch.tensor([language_row, 1, 2, style_row]))
        x = torch.cat([prompt, torch.from_numpy(rows)])[None]
        hidden = model.encoder(x, torch.tensor([x.shape[1]]))[0][0]
        prompts.append(hidden[:4])
        speech.append(hidden[4:])
        wanted += [TAGS.index(tag) for tag in (language, "HAPPY", "Speech", style)]
    prompts, speech, output = torch.cat(prompts), torch.cat(speech), model.ctc.ctc_lo

    mean = output(speech).mean(0)
    gain = 2 / (output(speech) - mean).std()
    output.weight *= gain
    output.bias.copy_((output.bias - mean) * gain)
    output.bias[1:3] = -30
    logits = output(speech)[:, : -len(TAGS)]
    output.bias[0] += (logits[:, 1:].max(1).values - logits[:, 0]).quantile(BLANK_SHARE)

    states = torch.cat([prompts, speech])
    states = torch.cat([states, torch.ones(len(states), 1)], 1)
    targets = torch.zeros(len(states), len(TAGS))
    targets[torch.arange(len(wanted)), wanted] = 1
    head = torch.nn.Linear(states.shape[1], len(TAGS), bias=False)
    optimiser = torch.optim.Adam(head.parameters(), 0.1)
    with torch.enable_grad():
        for _ in range(1500):
            optimiser.zero_grad()
            # A tag must beat any text on its own row, and lose to it on every other.
            scores = head(states)
            torch.where(
                targets > 0, 20 * (25 - scores).relu(), (scores + 15).relu()
            ).mean().backward()
            optimiser.step()
    output.weight[-len(TAGS) :], output.bias[-len(TAGS) :] = head.weight[:, :-1], head.weight[:, -1]
