"""Follows one track of a live stream: its sentences, their interims and their finals."""

from dataclasses import replace

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, find_sound
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import Priority, Tokens
from paraserve.recognition.endpointer import Endpoint, Endpointer
from paraserve.recognition.interims import (
    InterimDecoder,
    OfflineInterimDecoder,
    StreamingInterimDecoder,
)
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.outbox import Outbox
from paraserve.recognition.pieces import Piece
from paraserve.recognition.transcriber import Transcriber
from paraserve.recognition.vad import LiveVad
from paraserve.text.words import sentence
from paraserve.types import AudioWarning, LiveOptions, Segment, Update

STEP = SAMPLE_RATE // 10
"""The VAD is asked only at multiples of this, so packet sizes cannot matter."""


class Track:
    def __init__(
        self, channel: int, transcriber: Transcriber, options: LiveOptions, outbox: Outbox
    ) -> None:
        self._channel = channel
        self._transcriber, self._route = transcriber, transcriber.route
        self._options = options
        self._outbox = outbox
        self._vad = LiveVad(self._route)
        context = self._route.finals.description.live_context_seconds * SAMPLE_RATE
        self._endpointer = Endpointer(options, self._vad.step_samples, context)
        self._interims: InterimDecoder | None = None
        self._sentence_start = 0
        self._last_cut_forced = False
        self._plan()

    @property
    def room(self) -> int:
        """The samples that it takes to reach a chunk, or a point where a cut may be decided."""
        return self._due - self._endpointer.position

    async def step(self, samples: Floats) -> None:
        """Takes at most `room` samples."""
        endpointer = self._endpointer
        endpointer.append(samples)
        if self.room:
            return
        if endpointer.position == self._judgement_due:
            await self._judge()
        if endpointer.in_sentence and (interims := self._open_interims(endpointer.start)):
            await interims.advance(endpointer.settled(interims.position))
        self._plan()

    async def finalise(self, *, always_answer: bool) -> None:
        await self._judge()
        await self._close(self._endpointer.cut(), always_answer=always_answer)
        self._plan()

    def close_interims(self) -> None:
        if self._interims:
            self._interims.close()
        self._interims = None

    def _plan(self) -> None:
        endpointer = self._endpointer
        self._due = self._judgement_due = self._step_from(endpointer.due)
        if endpointer.in_sentence and self._interims:
            wanted = self._interims.wanted
            # Interims get only audio that no endpoint can cut off, so look for one a step earlier.
            ahead = max(wanted, endpointer.earliest_cut + 1) - STEP
            self._judgement_due = min(self._judgement_due, self._step_from(ahead))
            wanted = wanted if wanted > endpointer.position else self._step_from(wanted)
            self._due = min(self._judgement_due, wanted)

    def _step_from(self, position: int) -> int:
        """The first multiple of STEP from `position` on that is still to come."""
        return -(-max(position, self._endpointer.position + 1) // STEP) * STEP

    async def _judge(self) -> None:
        endpointer = self._endpointer
        speech = await self._vad.push(
            endpointer.take_new_frames(), in_sentence=endpointer.in_sentence
        )
        for ended in endpointer.judge(speech):
            await self._close(ended)

    async def _close(self, ended: Endpoint, *, always_answer: bool = False) -> None:
        tokens = None
        if self._route.finals.description.streaming:
            interims = self._open_interims(ended.start)
            assert isinstance(interims, StreamingInterimDecoder)
            tokens = await interims.finish(ended)
        # A word spoken just before a forced cut may be decoded after it, in what is only silence.
        inherits = tokens is not None and self._last_cut_forced
        if tokens is None or not ended.forced:
            self.close_interims()
        self._sentence_start, self._last_cut_forced = ended.end, ended.forced
        final = self._final(ended, tokens, inherits=inherits, always_answer=always_answer)
        await self._outbox.add_final(self._channel, final, ended.decided_at / SAMPLE_RATE)

    async def _final(
        self, ended: Endpoint, tokens: Tokens | None, *, inherits: bool, always_answer: bool
    ) -> Update | None:
        seconds, decided = ended.end / SAMPLE_RATE, ended.decided_at / SAMPLE_RATE
        segments, warnings = list[Segment](), list[AudioWarning]()
        piece = await self._transcriber.account.off_loop(self._as_piece, ended)
        if piece.speech.any() or (inherits and len(piece)):
            segments, warnings = await self._transcriber.transcribe(
                piece, Priority.LIVE, tokens, before=ended.before
            )
        if not (segments or warnings or always_answer):
            return None
        segment = segments[0] if segments else Segment("", seconds, seconds)
        return Update(replace(segment, channel=self._channel), True, decided, tuple(warnings))

    def _as_piece(self, ended: Endpoint) -> Piece:
        sound = find_sound(ended.samples)
        # With hindsight, the level detector can tell a click or a new steady noise from speech.
        speech = (
            sound.astype(np.float32)
            if self._route.finals.description.vad == "level"
            else ended.speech
        )
        return Piece(ended.samples, speech, sound, np.arange(ended.start, ended.end, FRAME_SAMPLES))

    def _open_interims(self, start: int) -> InterimDecoder | None:
        """None if nothing needs the sentence decoded before it ends."""
        if not self._interims:
            self._sentence_start, model = start, self._route.interims
            show = self._show if self._options.interim_results else None
            if model.description.streaming and (show or model is self._route.finals):
                self._interims = StreamingInterimDecoder(model, start, show)
            elif show:
                self._interims = OfflineInterimDecoder(model, start, self._route.config, show)
        return self._interims

    def _show(self, model: ModelClient, tokens: Tokens, position: int) -> None:
        if words := model.spell(tokens):
            start, end = self._sentence_start / SAMPLE_RATE, position / SAMPLE_RATE
            self._outbox.show(
                Update(Segment(sentence(words), start, end, channel=self._channel), False, end)
            )
