"""The finals, events and positions of live streams, against a record of them.

After a change that is meant to move them, write the record anew with `UPDATE_RECORD=1 pytest`.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from paraserve.client import Config, Finalise, LiveOptions, RawFormat, Reconfigure
from support import RATE, chords, clip, packets, pcm, silence, with_pauses

RECORD = Path(__file__).parent / "audio/live-positions.txt"
OPTIONS = {
    "default": LiveOptions(),
    "events": LiveOptions(speech_events=True),
    "short": LiveOptions(False, end_silence_ms=200, max_sentence_ms=4000, speech_events=True),
}


def conversation():
    music = np.concatenate([silence(0.5), chords(2), silence(2)])
    parts = [
        pcm(np.concatenate([silence(1), with_pauses(["window"]), music, clip("beijing")[:30_001]])),
        Finalise(),
        Finalise(),
        pcm(with_pauses(["tuhao"], 0.1)),
        Reconfigure(end_silence_ms=1500, max_sentence_ms=5000),
        pcm(np.concatenate([with_pauses(["hello"], 0.3), clip("digits-zh")])),
    ]
    for part in parts:
        yield from packets(part, 3200) if isinstance(part, bytes) else [part]


def describe(update):
    """Leaves out words' times and confidences, which follow the CPU's rounding."""
    decided_at = round(update.processed_seconds * RATE)
    if update.event:
        return f"{decided_at} {update.event} at {round(update.segment.start_seconds * RATE)}"
    warnings = "".join(f" [{each.kind}]" for each in update.warnings)
    return f"{decided_at} {update.ended_by} “{update.segment.text}”{warnings}"


def test_finals_and_events_are_as_recorded(client, by_level):
    lines = []
    for vad, each_client in (("silero", client), ("level", by_level.client)):
        for model in ("demo", "demo-streaming"):
            for name, options in OPTIONS.items():
                if vad == "level" and name == "events":
                    continue
                lines.append(f"# {vad}, {model}, {name}")
                updates = each_client.stream(conversation(), Config(model, RawFormat()), options)
                lines += [describe(each) for each in updates if each.is_final or each.event]
    if os.environ.get("UPDATE_RECORD"):
        RECORD.write_text("\n".join(lines) + "\n", "utf-8")
        pytest.skip("The record was written anew.")
    assert lines == RECORD.read_text("utf-8").splitlines()
