"""What a voice agent waits for: speech events and finals, with real speech at its own pace."""

import time
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from lib import cli, corpora, harness
from lib.joined import Joined, one_word_prompts, spoken_part
from paraserve.audio.files import read_samples
from paraserve.client import Client, Config, LiveOptions, RawFormat, Update
from paraserve.messages.arrays import SAMPLE_RATE, Floats

PACKET_SAMPLES = SAMPLE_RATE // 50
MAX_UTTERANCE_SECONDS = 5
# Each way to stream, with the target for its median delay in ms.
FINALS = (
    (LiveOptions(False), 750),
    (LiveOptions(True), 900),
    (LiveOptions(False, end_silence_ms=250), 500),
)


def paced_updates(
    client: Client, samples: Floats, options: LiveOptions
) -> list[tuple[float, Update]]:
    """Each with the time on the audio's clock at which it arrived."""

    def packets() -> Iterator[np.ndarray]:
        for end in range(PACKET_SAMPLES, len(pcm), PACKET_SAMPLES):
            time.sleep(max(0, started + end / SAMPLE_RATE - time.monotonic()))
            yield pcm[end - PACKET_SAMPLES : end]

    pcm = corpora.pcm16(samples)
    started = time.monotonic()
    updates = client.stream(packets(), Config("parakeet", RawFormat()), options)
    return [(time.monotonic() - started, each) for each in updates]


def utterances(
    client: Client, clips: list[Floats], music: list[Floats]
) -> tuple[Floats, np.ndarray]:
    """One recording, and where wav2vec2 puts each utterance's first and last word in it."""
    joined = Joined.of(clips, music, (1, 1.5))
    spans = []
    for clip, (start, _) in zip(clips, joined.spans / SAMPLE_RATE, strict=True):
        segments = client.recognize(corpora.wav(clip), Config("wav2vec2-en")).segments
        spans.append((start + segments[0].start_seconds, start + segments[-1].end_seconds))
    return joined.speech, np.array(spans)


def final_delays(
    client: Client, speech: Floats, spans: np.ndarray, options: LiveOptions
) -> list[float]:
    """In milliseconds, from each utterance's end to the last final that starts before it."""
    finals = [(at, each) for at, each in paced_updates(client, speech, options) if each.is_final]
    delays = []
    for _, end in spans:
        times = [at for at, each in finals if each.segment.start_seconds < end]
        delays.append(1000 * (max(times, default=np.inf) - end))
    return delays


def onset_delays(client: Client, speech: Floats, spans: np.ndarray) -> list[float]:
    """In milliseconds; infinite for an onset that was never reported."""
    updates = paced_updates(client, speech, LiveOptions(False, speech_events=True))
    times = [at for at, each in updates if each.event == "speech-started"]
    return [
        1000 * next((at - a for at in times if a - 0.5 < at < b + 0.5), np.inf) for a, b in spans
    ]


def run(arguments: Namespace, targets: harness.Targets) -> None:
    asterisk, tuning = arguments.asterisk, arguments.tuning
    clips = (
        read_samples(each.audio) for each in corpora.librispeech(arguments.test_set, tuning=tuning)
    )
    clips = [
        each for each in clips if len(spoken_part(each)) <= MAX_UTTERANCE_SECONDS * SAMPLE_RATE
    ]
    music = corpora.music(asterisk, tuning=tuning)
    with harness.serve_with_client("--model=parakeet", "--model=wav2vec2-en") as (_, client):
        speech, spans = utterances(client, clips, music)
        print(f"{len(spans)} utterances")
        for options, target in FINALS:
            delays = final_delays(client, speech, spans, options)
            name = f"pause {options.end_silence_ms}, interims {options.interim_results}"
            name += f": p90 {np.percentile(delays, 90):.0f} ms; p50"
            targets.at_most(name, np.median(delays), target)

        prompts = Joined.of(one_word_prompts(asterisk, tuning=tuning)[:180:3], music, (0.9, 1.1))
        delays = onset_delays(client, speech, spans)
        delays += onset_delays(client, prompts.speech, prompts.spans / SAMPLE_RATE)
        name = f"{len(delays)} onsets, {delays.count(np.inf)} missed"
        name += f": p50 {np.median(delays):.0f} ms; p95"
        targets.at_most(name, np.percentile(delays, 95, method="higher"), 200)

        events = LiveOptions(False, speech_events=True)
        updates = (
            u
            for each in music
            for u in client.stream([corpora.wav(each)], Config("parakeet"), events)
        )
        name = f"onsets in {sum(map(len, music)) / SAMPLE_RATE / 60:.0f} min of hold music"
        targets.at_most(name, sum(each.event == "speech-started" for each in updates), 0)


BENCHMARK = cli.Benchmark(__doc__, run, [cli.TEST_SET, cli.ASTERISK, cli.TUNING])
