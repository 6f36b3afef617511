"""Speech lost or invented in recordings as they really are: joined, degraded, and with music."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import soxr

from lib import cli, corpora, harness
from lib.corpora import rate_of, wav
from lib.joined import Joined, one_word_prompts
from paraserve.audio.files import read_samples
from paraserve.client import Client, Config, LiveOptions, Update
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.tools.eval import scoring
from paraserve.types import AudioWarning

PARTS = ("joined", "music", "prompts", "voices")
VOICE_PROMPTS = 60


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


class Trial:
    def __init__(self, client: Client, targets: harness.Targets) -> None:
        self.client, self.targets, self.pool = client, targets, ThreadPoolExecutor(6)

    def text(self, file: bytes) -> str:
        return self.client.recognize(file).text

    def updates(self, file: bytes) -> list[Update]:
        packets = corpora.packets(file, 32_000)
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


def run(arguments: Namespace, targets: harness.Targets) -> None:
    tuning, asterisk = arguments.tuning, arguments.asterisk
    examples = corpora.librispeech(arguments.test_set, tuning=tuning)
    tracks = corpora.music(asterisk, tuning=tuning)
    with harness.serve_with_client("--model", arguments.model, "--vad=silero") as (_, client):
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


ARGUMENTS = [cli.TEST_SET, cli.ASTERISK, cli.model("parakeet"), cli.only(PARTS), cli.TUNING]
BENCHMARK = cli.Benchmark(__doc__, run, ARGUMENTS)
