"""Short clips joined into one recording, with gaps, noise or music."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lib import corpora
from lib.corpora import telephone_wav, wav
from paraserve.audio.files import read_samples
from paraserve.audio.level import FRAME_SAMPLES, find_sound
from paraserve.messages.arrays import SAMPLE_RATE, Floats

PROMPTS = 300


def spoken_part(clip: Floats) -> Floats:
    """A clean clip, less the silence at its ends."""
    first, last = np.flatnonzero(find_sound(clip))[[0, -1]] * FRAME_SAMPLES
    return clip[first : last + FRAME_SAMPLES]


def one_word_prompts(asterisk: Path, *, tuning: bool) -> list[Floats]:
    """English ones. With fewer than enough, each is used again, over other music."""
    single = [each for each in corpora.prompts(asterisk, "en") if len(each.said.split()) == 1]
    first = 0 if tuning else 1
    clips = [spoken_part(read_samples(each.audio)) for each in single[first::2]]
    return [clips[index // 3 % len(clips)] for index in range(PROMPTS)]


@dataclass
class Joined:
    """Clips with gaps between them, and what can be laid under either."""

    speech: Floats
    spans: np.ndarray
    music: Floats
    """At the speech's level."""

    @classmethod
    def of(cls, clips: list[Floats], tracks: list[Floats], gaps: tuple[float, float]) -> "Joined":
        silences = np.random.default_rng(0).uniform(*gaps, len(clips) + 1) * SAMPLE_RATE
        padded = (np.pad(clip, (int(n), 0)) for clip, n in zip(clips, silences, strict=False))
        speech = np.concatenate([*padded, np.zeros(int(silences[-1]), np.float32)])
        lengths = np.array([*map(len, clips)])
        ends = np.cumsum(lengths + silences[:-1].astype(int))
        share = -(-len(speech) // len(tracks))
        music = np.concatenate([np.resize(each / each.std(), share) for each in tracks])
        level = np.concatenate(clips).std()
        return cls(speech, np.stack([ends - lengths, ends], axis=1), music[: len(speech)] * level)

    def music_between(self) -> Floats:
        """6 dB below the speech."""
        recording = self.music / 2
        for start, end in self.spans:
            recording[start:end] = self.speech[start:end]
        return recording

    def music_under(self) -> Floats:
        """12 dB below the speech."""
        return self.speech + self.music / 4

    def conditions(self) -> Iterator[tuple[str, Floats, Callable[[Floats], bytes]]]:
        noise = np.random.default_rng(0).normal(0, self.music.std() / 10**0.5, len(self.speech))
        yield "clean", self.speech, wav
        yield "8 kHz", self.speech, telephone_wav
        yield "40 dB quieter", self.speech / 100, wav
        yield "noise at 10 dB", self.speech + noise, wav
        yield "music between", self.music_between(), wav
        yield "music under", self.music_under(), wav
