"""Gives segments the language that was spoken, and tells a caller who expected another."""

from collections.abc import Sequence
from dataclasses import replace

from paraserve.audio.warnings import warning
from paraserve.recognition.model_client import ModelClient
from paraserve.text.identification import Finding
from paraserve.text.lexicon import Lexicon
from paraserve.text.word_tables import plain_words
from paraserve.types import AudioWarning, Segment


def label_segments(
    segments: Sequence[Segment], model: ModelClient, usual: str, given: Sequence[str]
) -> tuple[list[Segment], list[AudioWarning]]:
    """`usual` was found in the speech around them. `given` decides only the warnings."""
    labelled, warnings = [], []
    for segment in segments:
        finding = model.identify(segment.text, usual)
        if finding.is_sure:
            usual = finding.language
        if model.holdable(given) and model.description.drifts and _is_foreign(segment.text, finding, given):
            warnings.append(warning("language", segment.start_seconds, segment.end_seconds))
        labelled.append(replace(segment, language=segment.language or finding.language))
    return labelled, warnings


def _is_foreign(text: str, finding: Finding, given: Sequence[str]) -> bool:
    """A foreign name or a loan inside a sentence is not worth a warning."""
    if finding.is_sure:
        return finding.language not in given
    lexicon, words = Lexicon(given), plain_words(text)
    foreign = [word for word in words if lexicon.is_foreign(word)]
    return 2 * len(foreign) > len(words)
