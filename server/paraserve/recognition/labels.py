"""Gives segments the language that was spoken, and tells a caller who expected another."""

from collections.abc import Sequence
from dataclasses import replace

from paraserve.audio.warnings import warning
from paraserve.recognition.model_client import ModelClient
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
            if given and finding.language not in given:
                warnings.append(warning("language", segment.start_seconds, segment.end_seconds))
        labelled.append(replace(segment, language=segment.language or finding.language))
    return labelled, warnings
