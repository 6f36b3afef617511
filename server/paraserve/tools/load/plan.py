"""What a load test sends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from paraserve.audio.files import read_samples
from paraserve.audio.suffixes import AUDIO_SUFFIXES
from paraserve.client import Client
from paraserve.errors import InvalidRequestError, SetupError
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.types import Config, Credentials, LiveOptions, RawFormat

BYTES_PER_SECOND = 2 * SAMPLE_RATE

_REFERENCE_PACKET_BYTES = 1 << 20


@dataclass(frozen=True)
class Clip:
    file: bytes
    """Sent as it is in requests."""
    pcm: bytes
    """Sent in live streams."""
    text_alone: str = ""
    live_text_alone: str = ""

    @property
    def seconds(self) -> float:
        return len(self.pcm) / BYTES_PER_SECOND

    @property
    def samples(self) -> Floats:
        scaled: Floats = np.frombuffer(self.pcm, "<i2") / np.float32(32768)
        return scaled


@dataclass(frozen=True)
class Plan:
    server: str
    model: str = ""
    concurrency: int = 0
    """Callers that each send a request as soon as their last is answered."""
    rate: float = 0
    """Requests a second, whether or not earlier ones are answered."""
    streams: int = 0
    seconds: float = 20
    packet_ms: int = 100
    credentials: Credentials = Credentials()
    live: LiveOptions = LiveOptions()

    @property
    def file_config(self) -> Config:
        return Config(self.model)

    @property
    def stream_config(self) -> Config:
        return Config(self.model, RawFormat())


def read_clips(paths: Sequence[Path]) -> list[Clip]:
    """A folder stands for the audio files in it."""
    clips = []
    for path in paths:
        inside = (each for each in sorted(path.glob("*")) if each.suffix.lower() in AUDIO_SUFFIXES)
        for file in inside if path.is_dir() else [path]:
            try:
                samples = read_samples(file)
            except (InvalidRequestError, OSError) as error:
                raise SetupError(f"{file}: {error}") from error
            pcm = np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes()
            clips += [Clip(file.read_bytes(), pcm)] if pcm else []
    if not clips:
        raise SetupError("There is no audio in the files and folders given.")
    return clips


def decode_alone(plan: Plan, clips: Sequence[Clip]) -> list[Clip]:
    """Adds the transcripts that the server gives when nothing else is sent."""
    decoded = []
    with Client(plan.server, plan.credentials) as client:
        for clip in clips:
            if plan.concurrency or plan.rate:
                clip = replace(clip, text_alone=client.recognize(clip.file, plan.file_config).text)
            if plan.streams:
                starts = range(0, len(clip.pcm), _REFERENCE_PACKET_BYTES)
                packets = [clip.pcm[start : start + _REFERENCE_PACKET_BYTES] for start in starts]
                finals = client.stream(
                    packets, plan.stream_config, replace(plan.live, interim_results=False)
                )
                clip = replace(
                    clip, live_text_alone="\n".join(each.segment.text for each in finals)
                )
            decoded.append(clip)
    return decoded
