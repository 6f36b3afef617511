"""Real audio for the benchmarks. Thresholds are chosen on one half and reported on the other."""

import gzip
import io
import random
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from paraserve.audio.files import read_samples
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.tools.eval import scoring
from paraserve.tools.eval.corpus import Example, read_test_set
from paraserve.tools.load.plan import Clip

TUNING_SPEAKERS = {"1089", "1688", "2609", "3331", "533"}
ASTERISK_HELP = (
    "Debian's asterisk-core-sounds-{en,es,it,ru}{,-wav} and asterisk-moh-opsound-wav, after dpkg -x"
)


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


def wav(samples: Floats, rate: int = SAMPLE_RATE, subtype: str = "PCM_16") -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples.clip(-1, 1), rate, subtype, format="WAV")
    return file.getvalue()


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
    return [np.array_split(track, 2)[not tuning] for track in tracks]


def rate_of(said: Sequence[str], heard: Sequence[str]) -> float:
    """Word error, in percent."""
    return 100 * scoring.Errors.total([*map(scoring.word_errors, said, heard)]).rate
