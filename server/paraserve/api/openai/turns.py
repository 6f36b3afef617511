"""Turns a live stream's updates into the events of OpenAI's Realtime protocol.

A turn is one item, however many sentences it has. `segments`, `interim` and `warnings` are our own
additions.
"""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from paraserve.api import compat
from paraserve.text.words import is_unspaced, join
from paraserve.types import AudioWarning, Segment, Update, Word

Event = dict[str, Any]
Timed = TypeVar("Timed", Segment, Word, AudioWarning)
_BUFFER, _TEXT = "input_audio_buffer", "conversation.item.input_audio_transcription"
# A turn that is never committed must not grow for ever.
_MAX_TURN_SECONDS = 3600


@dataclass
class _Item:
    id: str = field(default_factory=lambda: f"item_{os.urandom(12).hex()}")
    segments: list[Segment] = field(default_factory=list)
    warnings: list[AudioWarning] = field(default_factory=list)
    words_sent: int = 0
    """Of the open sentence."""
    last_sent: str = ""
    started: bool = False
    stopped: bool = False


class Turns:
    def __init__(self) -> None:
        self.requests: deque[str] = deque()
        """`commit` or `clear`, for each `Finalise` that has not been answered."""
        self.server_turns = True
        self.origin = 0.0
        """Where the current stream starts on the session's clock."""
        self._item, self._previous_id = _Item(), ""
        self._turn_start = 0.0

    def events(self, update: Update) -> Iterator[Event]:
        item, segment = self._item, self._shifted(update.segment)
        now = self.origin + update.processed_seconds
        if update.event == "speech-started":
            yield from self._start(segment.start_seconds)
        elif update.event:
            yield from self._stop(now)
        elif not update.is_final:
            if item.started or not self.server_turns:
                yield from self._delta(segment.text, closes=False)
        else:
            yield from self._final(update, segment, now)

    def complete_open_turn(self, now: float) -> Iterator[Event]:
        """For a session that ends in an error, which must not pass for an empty transcript."""
        if self._item.segments or self._item.warnings:
            yield from self._stop(now)
            yield from self._complete(now)

    def _final(self, update: Update, segment: Segment, now: float) -> Iterator[Event]:
        item = self._item
        request = self.requests.popleft() if update.ended_by == "request" else ""
        if request == "clear":
            self._item, self._turn_start = _Item(), now
            yield {"type": f"{_BUFFER}.cleared"}
            return
        item.warnings += [*map(self._shifted, update.warnings)]
        if segment.text:
            if self.server_turns:  # Speech too unsure for an onset may still have words.
                yield from self._start(segment.start_seconds)
            item.segments.append(segment)
            yield from self._delta(segment.text, closes=True)
        item.words_sent = 0
        paused = self.server_turns and update.ended_by != "length"
        endless = item.segments and now - item.segments[0].start_seconds > _MAX_TURN_SECONDS
        if request or endless or (paused and (item.started or item.warnings)):
            yield from self._stop(now)
            yield from self._complete(now)

    def _start(self, seconds: float) -> Iterator[Event]:
        if not self._item.started:
            self._item.started, self._turn_start = True, seconds
            yield self._about_item(
                f"{_BUFFER}.speech_started", audio_start_ms=round(1000 * seconds)
            )

    def _stop(self, seconds: float) -> Iterator[Event]:
        if self._item.started and not self._item.stopped:
            self._item.stopped = True
            yield self._about_item(f"{_BUFFER}.speech_stopped", audio_end_ms=round(1000 * seconds))

    def _delta(self, text: str, *, closes: bool) -> Iterator[Event]:
        """Clients append deltas, so each word is sent once, and the last only when it is sure."""
        item, words = self._item, _split(text)
        last_word_may_grow = not closes and text and not is_unspaced(text[-1])
        sure = len(words) - 1 if last_word_may_grow else len(words)
        new = "".join(words[item.words_sent : sure]).lstrip()
        delta = join([item.last_sent, new])[len(item.last_sent) :]
        item.words_sent, item.last_sent = max(item.words_sent, sure), new[-1:] or item.last_sent
        if delta or not closes:
            interim = join([*(each.text for each in item.segments[-50:]), "" if closes else text])
            yield self._about_item(f"{_TEXT}.delta", content_index=0, delta=delta, interim=interim)

    def _complete(self, now: float) -> Iterator[Event]:
        item, text = self._item, join(each.text for each in self._item.segments)
        after = {"previous_item_id": self._previous_id or None}
        message = {"id": item.id, "object": "realtime.item", "type": "message", "role": "user"}
        message["status"] = "completed"
        content = [{"type": "input_audio", "transcript": text}]
        yield self._about_item(f"{_BUFFER}.committed", **after)
        for step in ("added", "done"):
            yield {
                "type": f"conversation.item.{step}",
                "item": {**message, "content": content},
                **after,
            }
        yield self._about_item(
            f"{_TEXT}.completed",
            content_index=0,
            transcript=text,
            usage={"type": "duration", "seconds": round(max(0, now - self._turn_start), 3)},
            segments=[each.as_fields() for each in item.segments],
            **compat.language_fields(item.segments),
            **compat.warning_fields(item.warnings),
        )
        self._item, self._previous_id, self._turn_start = _Item(), item.id, now

    def _about_item(self, kind: str, **fields: object) -> Event:
        return {"type": kind, "item_id": self._item.id, **fields}

    def _shifted(self, timed: Timed) -> Timed:
        if not self.origin:
            return timed
        start, end = (
            round(each + self.origin, 3) for each in (timed.start_seconds, timed.end_seconds)
        )
        words: Any = (
            {"words": [*map(self._shifted, timed.words)]} if isinstance(timed, Segment) else {}
        )
        return replace(timed, start_seconds=start, end_seconds=end, **words)


def _split(text: str) -> list[str]:
    """Words or Chinese characters, each with the space before it and the marks after it."""
    words = [""]
    for before, character in zip(f" {text}", text, strict=False):
        beside_chinese = is_unspaced(character) or is_unspaced(before)
        if words[-1].strip() and (character == " " or (beside_chinese and character.isalnum())):
            words.append("")
        words[-1] += character
    return words if text else []
