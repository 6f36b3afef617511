"""Word error rates on real speech through gRPC: alone, batched, joined, live, and degraded."""

import argparse
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soxr

import harness
from corpora import wav
from paraserve.audio.files import read_samples
from paraserve.client import Client, Config, LiveOptions
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.tools.eval import scoring
from paraserve.tools.eval.corpus import Example, read_test_set

GAP_SAMPLES = 2 * SAMPLE_RATE


def telephone(samples: Floats) -> bytes:
    return wav(soxr.resample(samples, SAMPLE_RATE, 8000), 8000, "ULAW")


def rate_of(said: Sequence[str], heard: Sequence[str]) -> float:
    return 100 * scoring.Errors.total([*map(scoring.word_errors, said, heard)]).rate


class Trial:
    def __init__(self, client: Client, examples: list[Example], targets: harness.Targets) -> None:
        self.client, self.targets = client, targets
        self.said = [example.said for example in examples]
        self.clips = [read_samples(example.audio) for example in examples]
        self.level = float(np.concatenate(self.clips).std())

    def each(self, files: Sequence[bytes], callers: int) -> list[str]:
        with ThreadPoolExecutor(callers) as pool:
            return [transcript.text for transcript in pool.map(self.client.recognize, files)]

    def joined(
        self, name: str, recording: Floats, encode: Callable[[Floats], bytes], allowed: float
    ) -> None:
        """Compares the whole recording, as a file and live, with its clips cut beforehand."""
        ends = np.cumsum([len(clip) + GAP_SAMPLES for clip in self.clips]) - GAP_SAMPLES
        cuts = [
            recording[end - len(clip) : end] for end, clip in zip(ends, self.clips, strict=True)
        ]
        alone, file = rate_of(self.said, self.each([*map(encode, cuts)], 4)), encode(recording)
        packets = [file[start : start + 32_000] for start in range(0, len(file), 32_000)]
        with ThreadPoolExecutor() as pool:
            transcript = pool.submit(self.client.recognize, file)
            finals = list(self.client.stream(packets, Config(), LiveOptions(interim_results=False)))
        heard = {"file": transcript.result().text, "live": " ".join(f.segment.text for f in finals)}
        for way, text in heard.items():
            rate = rate_of([" ".join(self.said)], [text])
            self.targets.at_most(
                f"{name}, {way}: {rate:.2f}% against {alone:.2f}%", rate - alone, allowed
            )
        # A pause has its final if one comes by 1 s after the clip, and no later one has its speech.
        late = sum(
            any(
                each.segment.start_seconds < end - 0.3 and each.processed_seconds > end + 1
                for each in finals
            )
            for end in ends / SAMPLE_RATE
        )
        self.targets.at_most(f"{name}: pauses without a final within 1 s", late, 0)


def main() -> None:
    conditions = ["clean", "mu-law", "noise", "quiet", "music"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test_set", type=Path, help="a folder with transcripts.tsv")
    parser.add_argument("music", type=Path, help="a recording of music")
    parser.add_argument("--model", default="wav2vec2-en")
    parser.add_argument(
        "--reference", type=Path, help="transformers' transcripts; MODEL-reference.tsv in the set"
    )
    parser.add_argument(
        "--only", nargs="+", choices=["clips", *conditions], default=["clips", *conditions]
    )
    parser.add_argument("--every", type=int, default=1, help="use every nth utterance")
    arguments, targets = parser.parse_args(), harness.Targets()
    examples = read_test_set(arguments.test_set)[:: arguments.every]
    files = [example.audio.read_bytes() for example in examples]

    if "clips" in arguments.only:
        family = arguments.model.removesuffix("-en")
        listed = arguments.reference or arguments.test_set / f"{family}-reference.tsv"
        reference = dict(line.split("\t") for line in listed.read_text("utf-8").splitlines())
        with (
            harness.serve("--model", arguments.model, "--precision=fp32") as server,
            Client(server.address) as client,
        ):
            heard = Trial(client, examples, targets).each(files, 16)
        same = sum(
            scoring.words(text) == scoring.words(reference[each.audio.name])
            for text, each in zip(heard, examples, strict=True)
        )
        exact = rate_of([example.said for example in examples], heard)
        targets.at_least(
            f"fp32 transcripts equal to the reference, of {len(files)}", same, len(files) - 2
        )
        with (
            harness.serve("--model", arguments.model, "--batch-size=16", "--threads=2") as server,
            Client(server.address) as client,
        ):
            trial, count = Trial(client, examples, targets), "paraserve_batch_size_count"
            alone, before = trial.each(files, 2), server.metric(count)
            changed = sum(a != b for a, b in zip(alone, trial.each(files, 32), strict=True))
            targets.at_least("mean batch size", len(files) / (server.metric(count) - before), 4)
            targets.at_most("transcripts changed by batching", changed, 0)
            rate = rate_of(trial.said, alone)
            name = f"word error, {rate:.2f}% in {client.models()[0].precision} less {exact:.2f}%"
            targets.at_most(name, rate - exact, 0.7 if family == "wav2vec2" else 0.3)

    with harness.serve("--model", arguments.model) as server, Client(server.address) as client:
        trial, rng = Trial(client, examples, targets), np.random.default_rng(0)
        music = read_samples(arguments.music)
        music = np.tile(
            music * trial.level / music.std() / 2, 1 + GAP_SAMPLES // len(music) * 2 + 1
        )
        starts = rng.integers(len(music) - GAP_SAMPLES, size=len(files))

        def join(fill: Floats) -> Floats:
            pairs = zip(trial.clips, starts, strict=True)
            return np.concatenate(
                [p for clip, at in pairs for p in (clip, fill[at : at + GAP_SAMPLES])]
            )

        clean = join(np.zeros_like(music))
        recordings = {
            "clean": (clean, wav, 1),
            "mu-law": (clean, telephone, 2),
            "noise": (clean + rng.normal(0, trial.level / 10**0.5, len(clean)), wav, 2),
            "quiet": (clean / 100, wav, 2),
            "music": (join(music), wav, 2),
        }
        for name in (name for name in conditions if name in arguments.only):
            trial.joined(name, *recordings[name])
    targets.finish()


if __name__ == "__main__":
    main()
