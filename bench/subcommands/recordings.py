"""Speech lost or invented in recordings as they really are: joined, degraded, and with music."""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from lib import corpora, harness
from lib.corpora import rate_of, wav
from paraserve.audio.files import read_samples
from paraserve.audio.level import FRAME_SAMPLES, find_sound
from paraserve.client import Client, Config, LiveOptions, Update
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.tools.eval import scoring
from paraserve.types import AudioWarning

PARTS = ("joined", "music", "prompts", "voices")
PROMPTS = 300
VOICE_PROMPTS = 60


def telephone(samples: Floats) -> bytes:
    return wav(soxr.resample(samples, SAMPLE_RATE, 8000), 8000, "ULAW")


def spoken_part(clip: Floats) -> Floats:
    """A clean clip, less the silence at its ends."""
    first, last = np.flatnonzero(find_sound(clip))[[0, -1]] * FRAME_SAMPLES
    return clip[first : last + FRAME_SAMPLES]


def whispered(samples: Floats) -> Floats:
    """Random phases, in frames shorter than a pitch period or two, leave a voice no pitch."""
    size, hop = 128, 32
    window, rng = np.hanning(size), np.random.default_rng(0)
    result = np.zeros_like(samples)
    for start in range(0, len(samples) - size, hop):
        levels = np.abs(np.fft.rfft(samples[start : start + size] * window))
        phases = np.exp(2j * np.pi * rng.random(len(levels)))
        result[start : start + size] += np.fft.irfft(levels * phases) * window
    return result


def high(samples: Floats) -> Floats:
    """Played 1.8 times as fast."""
    return soxr.resample(samples, 1.8 * SAMPLE_RATE, SAMPLE_RATE)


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
        yield "8 kHz", self.speech, telephone
        yield "40 dB quieter", self.speech / 100, wav
        yield "noise at 10 dB", self.speech + noise, wav
        yield "music between", self.music_between(), wav
        yield "music under", self.music_under(), wav


class Trial:
    def __init__(self, client: Client, targets: harness.Targets) -> None:
        self.client, self.targets, self.pool = client, targets, ThreadPoolExecutor(6)

    def text(self, file: bytes) -> str:
        return self.client.recognize(file).text

    def updates(self, file: bytes) -> list[Update]:
        packets = [file[start : start + 32_000] for start in range(0, len(file), 32_000)]
        return [*self.client.stream(packets, Config(), LiveOptions(interim_results=False))]

    def finals(self, file: bytes) -> list[Update]:
        return [each for each in self.updates(file) if each.segment.text]

    def as_file(self, file: bytes) -> tuple[str, list[AudioWarning]]:
        transcript = self.client.recognize(file)
        return transcript.text, [*transcript.warnings]

    def as_stream(self, file: bytes) -> tuple[str, list[AudioWarning]]:
        updates = self.updates(file)
        text = " ".join(each.segment.text for each in updates if each.segment.text)
        return text, [warning for each in updates for warning in each.warnings]

    def joined(self, joined: Joined, said: list[str]) -> None:
        for name, recording, encode in joined.conditions():
            file, whole = encode(recording), [" ".join(said)]
            ways = {"file": (self.as_file, 0.5), "live": (self.as_stream, 1.0)}
            heard = {way: self.pool.submit(hear, file) for way, (hear, _) in ways.items()}
            clips = [encode(recording[start:end]) for start, end in joined.spans]
            alone = rate_of(said, [*self.pool.map(self.text, clips)])
            for way, (_, allowed) in ways.items():
                text, warnings = heard[way].result()
                rate = rate_of(whole, [text])
                line = f"{name}, {way}: {rate:.2f}% against {alone:.2f}% one by one"
                self.targets.at_most(f"{line}; {len(warnings)} warnings", rate - alone, allowed)

    def music(self, tracks: list[Floats]) -> None:
        for way, hear in (("file", self.as_file), ("live", self.as_stream)):
            texts, warnings = zip(*self.pool.map(hear, map(wav, tracks)), strict=True)
            words = scoring.words(" ".join(texts))
            minutes = sum(map(len, tracks)) / SAMPLE_RATE / 60
            name = f"{minutes:.0f} min of music, {way}"
            self.targets.at_most(f"words in {name}: {words}", len(words), 5)
            self.targets.at_most(f"warnings in {name}", sum(map(len, warnings)), 2 * minutes)

    def voices(self, clips: list[Floats], said: list[str]) -> None:
        """Voices that the VAD may miss, each with 2 s of silence on both sides."""
        for change in (whispered, high):
            files = [wav(np.pad(change(clip), 2 * SAMPLE_RATE)) for clip in clips]
            for way, hear in (("file", self.as_file), ("live", self.as_stream)):
                results = [*self.pool.map(hear, files)]
                empty = [warnings for text, warnings in results if not text]
                rate = rate_of(said, [text for text, _ in results])
                name = f"{len(files)} {change.__name__} prompts, {way}: {rate:.1f}% word error"
                unsaid = sum(not warnings for warnings in empty)
                self.targets.at_most(f"{name}, {len(empty)} with no text; unsaid", unsaid, 0)

    def prompts(self, words: list[Floats], tracks: list[Floats]) -> None:
        """A third each in silence, between music and over it, in one call for each."""
        missed, delays = {}, []
        for index, name in enumerate(("silence", "music between", "music under")):
            joined = Joined.of(words[index::3], tracks, (3, 6))
            recording = (joined.speech, joined.music_between(), joined.music_under())[index]
            finals, missed[name] = self.finals(wav(recording)), 0
            for start, end in joined.spans / SAMPLE_RATE:
                found = [
                    each.processed_seconds - end
                    for each in finals
                    if each.segment.start_seconds < end + 0.3
                    and each.segment.end_seconds > start - 0.3
                ]
                missed[name] += not found
                delays += found[-1:] if index else []
        share = 100 * (1 - sum(missed.values()) / len(words))
        self.targets.at_least(
            f"of {len(words)} prompts, % with a final; missed {missed}", share, 99
        )
        name = f"finals in music within 1 s, %; median {np.median(delays):.2f} s"
        self.targets.at_least(name, 100 * np.mean(np.array(delays) <= 1), 95)


def one_word_prompts(asterisk: Path, *, tuning: bool) -> list[Floats]:
    """English ones. With fewer than enough, each is used again, over other music."""
    single = [each for each in corpora.prompts(asterisk, "en") if len(each.said.split()) == 1]
    clips = [spoken_part(read_samples(each.audio)) for each in single[not tuning :: 2]]
    return [clips[index // 3 % len(clips)] for index in range(PROMPTS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test_set", type=Path, help="LibriSpeech clips, with transcripts.tsv")
    parser.add_argument("asterisk", type=Path, help=corpora.ASTERISK_HELP)
    parser.add_argument("--model", default="parakeet")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tuning", action="store_true", help="use the half that is for tuning")
    arguments, targets = parser.parse_args(), harness.Targets()
    tuning, asterisk = arguments.tuning, arguments.asterisk
    examples = corpora.librispeech(arguments.test_set, tuning=tuning)
    tracks = corpora.music(asterisk, tuning=tuning)
    with (
        harness.serve("--model", arguments.model, "--vad=silero") as server,
        Client(server.address) as client,
    ):
        trial = Trial(client, targets)
        if "joined" in arguments.only:
            joined = Joined.of([read_samples(each.audio) for each in examples], tracks, (0.5, 4))
            trial.joined(joined, [each.said for each in examples])
        if "music" in arguments.only:
            halves = zip(corpora.music(asterisk, tuning=True), tracks, strict=True)
            trial.music(tracks if tuning else [*map(np.concatenate, halves)])
        if "prompts" in arguments.only:
            trial.prompts(one_word_prompts(asterisk, tuning=tuning), tracks)
        if "voices" in arguments.only:
            half = corpora.half_of_prompts(asterisk, "en", tuning=tuning)
            short = [each for each in half if len(each.said.split()) <= 8]
            chosen = short[:: len(short) // VOICE_PROMPTS][:VOICE_PROMPTS]
            clips = [read_samples(each.audio) for each in chosen]
            trial.voices(clips, [each.said for each in chosen])
    targets.finish()


if __name__ == "__main__":
    main()
