"""Measures a toy model's token error on the held-out phrases that synthesis.py wrote."""

import argparse
from collections import Counter
from pathlib import Path

import jiwer

from paraserve.audio.files import read_samples
from paraserve.models.loading import load_model
from paraserve.models.rebuild.verify import decode
from paraserve.models.store.lookup import find_model
from paraserve.runtime.device import cpu
from paraserve.settings import EngineOptions

LIMIT = 0.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("held_out", type=Path)
    arguments = parser.parse_args()
    loaded = load_model(find_model(arguments.model), cpu(), EngineOptions())
    errors: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for line in (arguments.held_out / "tokens.tsv").read_text(encoding="utf-8").splitlines():
        name, spoken = line.split("\t")
        ids = decode(loaded.model, read_samples(arguments.held_out / name)).ids[:, 0]
        heard = " ".join(loaded.description.vocabulary[index] for index in ids).removesuffix("</s>")
        edits = jiwer.process_words(spoken, heard)
        for group in (name.rpartition("-")[0], "all"):
            errors[group] += edits.substitutions + edits.deletions + edits.insertions
            totals[group] += len(spoken.split())
    for group, total in totals.items():
        print(f"{group}: {errors[group] / total:.2%} of {total} tokens")
    raise SystemExit(errors["all"] >= LIMIT * totals["all"])


if __name__ == "__main__":
    main()
