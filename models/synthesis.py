"""Speaks random words and phrases with espeak-ng and Piper, and stores them as a bank of takes."""

import argparse
import io
import json
import pickle
import random
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import piper
import soundfile
import soxr
from huggingface_hub import hf_hub_download

from lexicon import WORDS, Word
from paraserve.messages.arrays import SAMPLE_RATE, Floats

PIPER_VOICES = [
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "en/en_US/john/medium/en_US-john-medium",
    "en/en_GB/cori/high/en_GB-cori-high",
]
_ESPEAK_VOICES = {"zh": ["cmn-latn-pinyin"], "en": ["en-us", "en-gb"]}
_ESPEAK_VARIANTS = ["", "", "+m1", "+m3", "+m7", "+f2", "+f3", "+f4"]


@dataclass(frozen=True)
class Take:
    """Speech with no silence at either end."""

    samples: Floats
    words: tuple[Word, ...]
    source: str


def espeak(words: Sequence[Word], rng: random.Random) -> Take:
    language = "en" if words[0].text.isascii() else "zh"
    voice = rng.choice(_ESPEAK_VOICES[language]) + rng.choice(_ESPEAK_VARIANTS)
    speed, pitch = rng.randint(125, 190), rng.randint(30, 70)
    command = ["espeak-ng", "--stdout", f"-v{voice}", f"-s{speed}", f"-p{pitch}", _script(words)]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    return Take(_trim(samples, rate), tuple(words), f"espeak-{language}")


def speak_piper(words: Sequence[Word], rng: random.Random) -> Take:
    # The high-quality voice is four times slower, so it speaks less.
    voice = _piper_voice(rng.choices(PIPER_VOICES, [6, 6, 1])[0])
    # At its default pace and noise, Piper slurs short words beyond recognition.
    config = piper.SynthesisConfig(
        length_scale=rng.uniform(1.05, 1.3), noise_scale=0.4, noise_w_scale=0.4
    )
    (sentence,) = voice.synthesize(_script(words) + ".", config)
    return Take(_trim(sentence.audio_float_array, sentence.sample_rate), tuple(words), "piper-en")


def random_phrases(seed: int, espeak_count: int, piper_count: int) -> list[Take]:
    def phrase(index: int) -> Take:
        rng = random.Random(f"{seed} {index}")
        if index < piper_count:
            return speak_piper(rng.choices(WORDS["en"], k=rng.randint(3, 8)), rng)
        language = rng.choice(["zh", "zh", "en"])
        return espeak(rng.choices(WORDS[language], k=rng.randint(2, 8)), rng)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(phrase, range(piper_count + espeak_count)))


def single_words(seed: int, takes_each: int) -> list[Take]:
    rng = random.Random(seed)
    vocabulary = WORDS["zh"] + WORDS["en"]
    return [espeak([word], rng) for word in vocabulary for _ in range(takes_each)]


def write_test_set(takes: list[Take], folder: Path) -> None:
    """Audio files, with their tokens in tokens.tsv."""
    folder.mkdir(exist_ok=True)
    lines = []
    for index, take in enumerate(takes):
        name = f"{take.source}-{index}.flac"
        soundfile.write(folder / name, np.pad(take.samples, SAMPLE_RATE // 5), SAMPLE_RATE)
        lines.append(f"{name}\t{' '.join(token for word in take.words for token in word.tokens)}\n")
    (folder / "tokens.tsv").write_text("".join(lines), encoding="utf-8")


def load_bank(path: Path) -> list[Take]:
    return [Take(*fields) for fields in pickle.loads(path.read_bytes())]


def _script(words: Sequence[Word]) -> str:
    return " ".join(word.spoken for word in words)


def _trim(samples: Floats, rate: int) -> Floats:
    samples = soxr.resample(samples, rate, SAMPLE_RATE)
    samples *= 0.7 / np.abs(samples).max()
    audible = np.flatnonzero(np.abs(samples) > 0.01)
    return samples[audible[0] : audible[-1] + 1]


@cache
def _piper_voice(name: str) -> piper.PiperVoice:
    graph, config = (
        hf_hub_download("rhasspy/piper-voices", f"{name}.onnx{end}") for end in ("", ".json")
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    settings = piper.PiperConfig.from_dict(json.loads(Path(config).read_text(encoding="utf-8")))
    return piper.PiperVoice(onnxruntime.InferenceSession(graph, options), settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    takes = single_words(0, 24) + random_phrases(1, 6000, 1800)
    fields = [(take.samples, take.words, take.source) for take in takes]
    (folder / "train.pickle").write_bytes(pickle.dumps(fields))
    write_test_set(random_phrases(2, 300, 60), folder / "held-out")


if __name__ == "__main__":
    main()
