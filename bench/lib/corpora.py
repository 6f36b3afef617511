"""Real audio for the benchmarks. Thresholds are chosen on one half and reported on the other."""

import gzip
import io
import math
import random
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
import soxr

from paraserve.audio.files import read_samples
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.tools.eval import scoring
from paraserve.tools.eval.corpus import Example, read_test_set
from paraserve.tools.load.plan import Clip, read_clips

TUNING_SPEAKERS = {"1089", "1688", "2609", "3331", "533"}
TELEPHONE_RATE = 8000


def speech(folders: Sequence[Path]) -> Floats:
    """All their recordings, end to end."""
    return np.concatenate([clip.samples for clip in read_clips(folders)])


def thinned_clips(folders: Sequence[Path], max_count: int) -> list[Clip]:
    """Evenly spread over their recordings."""
    clips = read_clips(folders)
    return clips[:: math.ceil(len(clips) / max_count)]


def librispeech(folder: Path, *, tuning: bool) -> list[Example]:
    examples = read_test_set(folder)
    return [each for each in examples if (each.name.split("-")[0] in TUNING_SPEAKERS) == tuning]


def prompts(asterisk: Path, language: str) -> list[Example]:
    """8 kHz telephone prompts, less those whose transcripts describe sounds or hold symbols."""
    (sounds,) = asterisk.glob(f"usr/share/asterisk/sounds/{language}_*")
    (listing,) = asterisk.glob(f"usr/share/doc/asterisk-core-sounds-{language}/core-sounds-*.gz")
    text = gzip.decompress(listing.read_bytes()).decode()
    lines = re.findall(r"(?m)^([\w/-]+): *([^][()<>#*\n]+)$", text)
    found = (Example(name, sounds / f"{name}.wav", said) for name, said in lines)
    return [each for each in found if each.audio.exists()]


def half_of_prompts(asterisk: Path, language: str, *, tuning: bool) -> list[Example]:
    """Split by name, so a prompt and its translations are in the same half."""
    examples = prompts(asterisk, language)
    return [each for each in examples if (zlib.crc32(each.name.encode()) % 2 == 0) == tuning]


def encode(
    samples: Floats, kind: str, subtype: str | None = None, rate: int = SAMPLE_RATE
) -> bytes:
    """A file of that kind, resampled to `rate`."""
    if rate != SAMPLE_RATE:
        samples = soxr.resample(samples, SAMPLE_RATE, rate)
    file = io.BytesIO()
    soundfile.write(file, samples.clip(-1, 1), rate, subtype, format=kind)
    return file.getvalue()


def wav(samples: Floats) -> bytes:
    return encode(samples, "WAV", "PCM_16")


def telephone_wav(samples: Floats) -> bytes:
    return encode(samples, "WAV", "ULAW", TELEPHONE_RATE)


def pcm16(samples: Floats) -> np.ndarray:
    return (samples * 32767).astype("<i2")


def packets(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


def cut(speech: bytes, seconds: Sequence[float]) -> list[Clip]:
    """WAV files of these lengths, from random places in 16-bit samples."""
    rng = random.Random(len(seconds))
    clips = []
    for each in seconds:
        length = 2 * round(each * SAMPLE_RATE)
        start = 2 * rng.randrange((len(speech) - length) // 2)
        pcm = speech[start : start + length]
        file = io.BytesIO()
        soundfile.write(file, np.frombuffer(pcm, "<i2"), SAMPLE_RATE, format="WAV")
        clips.append(Clip(file.getvalue(), pcm))
    return clips


def music(asterisk: Path, *, tuning: bool) -> list[Floats]:
    """One half of each track of hold music."""
    tracks = map(read_samples, sorted(asterisk.glob("usr/share/asterisk/moh/*.wav")))
    half = 0 if tuning else 1
    return [np.array_split(track, 2)[half] for track in tracks]


def rate_of(said: Sequence[str], heard: Sequence[str]) -> float:
    """Word error, in percent."""
    return 100 * scoring.Errors.total([*map(scoring.word_errors, said, heard)]).rate
