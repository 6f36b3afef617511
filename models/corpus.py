"""Splices takes into endless noisy utterances whose word boundaries are known."""

from dataclasses import dataclass, replace

import numpy as np
import soxr

from lexicon import TOKENS
from network import LFR_SHIFT, stack
from paraserve.messages.arrays import SAMPLE_RATE, Floats, Ints
from paraserve.models import fbank
from synthesis import Take

ROW_SAMPLES = LFR_SHIFT * fbank.HOP_SAMPLES
_TOKEN_IDS = {token: index for index, token in enumerate(TOKENS)}


@dataclass(frozen=True)
class Utterance:
    rows: Floats
    token_ids: list[int]
    take_of_row: Ints
    """Which take each row belongs to, from 1; 0 is silence."""
    tokens_in_take: list[int]


def token_ids(take: Take) -> list[int]:
    return [_TOKEN_IDS[token] for word in take.words for token in word.tokens]


class Corpus:
    def __init__(self, takes: list[Take], seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._words = [take for take in takes if len(take.words) == 1]
        self._phrases = [take for take in takes if len(take.words) > 1]
        # Piper is slow to run, so its few takes are stretched into more.
        self._piper = [
            replace(take, samples=soxr.resample(take.samples, 100, percent))
            for take in takes
            if take.source.startswith("piper")
            for percent in (92, 96, 100, 104, 108)
        ]
        white = np.fft.rfft(self._rng.standard_normal(1 << 20))
        tilts = [white / np.arange(200, len(white) + 200) ** power for power in (0, 0.5, 1)]
        noises = [np.fft.irfft(spectrum).astype(np.float32) for spectrum in tilts]
        self._noises = [noise / noise.std() for noise in noises]

    def utterance(self, seconds: float) -> Utterance:
        """An utterance of at most `seconds`; one in 25 holds no speech."""
        rng = self._rng
        limit = int(seconds * SAMPLE_RATE)
        samples = np.zeros(limit, np.float32)
        placed: list[tuple[int, Take]] = []
        cursor = self._pause()
        take = self._pick()
        for _ in range(0 if rng.random() < 0.04 else 200):
            if rng.random() > 0.08:  # Otherwise a real repeat.
                take = self._pick()
            if cursor + len(take.samples) > limit:
                if placed and limit - cursor < SAMPLE_RATE:
                    break
                continue
            samples[cursor : cursor + len(take.samples)] = take.samples * rng.uniform(0.6, 1.2)
            placed.append((cursor, take))
            cursor += len(take.samples) + self._pause()
        mel = fbank.log_mel(self._degrade(samples[: max(cursor, SAMPLE_RATE // 4)]))
        rows = stack(self._colour(mel))
        take_of_row = np.zeros(len(rows), np.int64)
        for number, (start, take) in enumerate(placed, 1):
            first, last = (start + np.array([0, len(take.samples)]) + 280) // ROW_SAMPLES
            take_of_row[first : last + 1] = number
        ids = [token_ids(take) for _, take in placed]
        return Utterance(rows, [i for each in ids for i in each], take_of_row, [*map(len, ids)])

    def _pick(self) -> Take:
        pool = (self._words, self._phrases, self._piper)[self._rng.choice(3, p=[0.55, 0.3, 0.15])]
        return pool[self._rng.integers(len(pool))]

    def _pause(self) -> int:
        longest = self._rng.choice([0.03, 0.15, 0.5, 1.5], p=[0.35, 0.4, 0.2, 0.05])
        return int(self._rng.uniform(0, longest) * SAMPLE_RATE)

    def _colour(self, mel: Floats) -> Floats:
        """A random frequency response, and sometimes a band with nothing in it."""
        rng = self._rng
        mel += np.interp(np.arange(fbank.MEL_BINS), np.linspace(0, 79, 6), rng.normal(0, 0.5, 6))
        if rng.random() < 0.5:
            low = rng.integers(10, fbank.MEL_BINS)
            mel[:, low : low + rng.integers(1, 12)] = mel.mean()
        return mel

    def _degrade(self, samples: Floats) -> Floats:
        rng = self._rng
        if rng.random() < 0.55:
            start = rng.integers((1 << 20) - len(samples))
            noise = self._noises[rng.integers(3)][start : start + len(samples)]
            samples = samples + noise * np.float32(0.1 * 10 ** (rng.uniform(-60, -10) / 20))
        if rng.random() < 0.1:
            phase = np.arange(len(samples), dtype=np.float32) * np.float32(2 * np.pi / SAMPLE_RATE)
            chord = sum(
                np.sin(phase * np.float32(hertz)) for hertz in 50 * 2 ** rng.uniform(0, 5, 3)
            )
            samples = samples + chord * np.float32(0.03 * 10 ** (rng.uniform(-30, 0) / 20))
        if rng.random() < 0.12:
            narrow = soxr.resample(samples, SAMPLE_RATE, 8000)
            samples = soxr.resample(narrow, 8000, SAMPLE_RATE)
        decibels = rng.uniform(-45 if rng.random() < 0.25 else -12, 3)
        samples = (samples * np.float32(10 ** (decibels / 20))).clip(-1, 1)
        return samples if rng.random() < 0.2 else np.round(samples * 32768) / 32768
