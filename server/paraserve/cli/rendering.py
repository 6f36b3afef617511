"""A file's transcript in each format."""

import json
from enum import StrEnum
from itertools import groupby
from operator import attrgetter

from paraserve.cli.batch import Outcome
from paraserve.text import subtitles
from paraserve.text.languages import main_language
from paraserve.text.words import join
from paraserve.types import Segment


class TranscriptFormat(StrEnum):
    TEXT = "text"
    DIALOGUE = "dialogue"
    JSON = "json"
    SRT = "srt"
    VTT = "vtt"

    @property
    def suffix(self) -> str:
        return ".txt" if self in {TranscriptFormat.TEXT, TranscriptFormat.DIALOGUE} else f".{self}"

    @property
    def is_subtitles(self) -> bool:
        return self in subtitles.WRITERS


def render(outcome: Outcome, form: TranscriptFormat) -> str:
    """Without the last newline. In text and JSON that is one line, even for a file that failed."""
    channels = outcome.channel_texts
    if form.is_subtitles:
        return subtitles.WRITERS[form](outcome.segments).removesuffix("\n")
    if form is TranscriptFormat.DIALOGUE:
        turns = groupby(
            sorted(outcome.segments, key=attrgetter("start_seconds")), attrgetter("channel")
        )
        return "".join(f"Channel {n}: {join(e.text for e in turn)}\n" for n, turn in turns)
    if form is TranscriptFormat.TEXT:
        columns = (channels.get(n + 1, "") for n in range(max(channels, default=0)))
        return "\t".join(columns) or outcome.text
    fields: dict[str, object] = {"file": outcome.name}
    if outcome.segments or not outcome.error:
        fields |= {"text": outcome.text, "segments": [*map(_segment_fields, outcome.segments)]}
    optional = {
        "language": main_language(outcome.segments),
        "channels": channels,
        "warnings": [*map(vars, outcome.warnings)],
        "error": outcome.error,
    }
    return json.dumps(
        fields | {name: value for name, value in optional.items() if value}, ensure_ascii=False
    )


def _segment_fields(segment: Segment) -> dict[str, object]:
    always = {"text", "start_seconds", "end_seconds", "words"}
    return {name: value for name, value in segment.as_fields().items() if value or name in always}
