"""Follows one track of a live stream: its sentences, their interims and their finals."""

from dataclasses import replace

import numpy as np

from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import Priority, Tokens
from paraserve.recognition.endpointer import Endpointer, Piece
from paraserve.recognition.interims import (
    InterimDecoder,
    OfflineInterimDecoder,
    StreamingInterimDecoder,
)
from paraserve.recognition.islands import recognize_speech
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.outbox import Outbox
from paraserve.recognition.postprocessor import Postprocessor
from paraserve.recognition.segments import Speech, examine, merge
from paraserve.text.words import sentence
from paraserve.types import LiveOptions, Segment, Update

STEP = SAMPLE_RATE // 10
"""The model's evidence is weighed only at multiples of this, so packet sizes cannot matter."""
# A model is less exact about where a word ends than the sound is.
_EVIDENCE_MARGIN = SAMPLE_RATE // 5


class Track:
    def __init__(
        self, channel: int, postprocessor: Postprocessor, options: LiveOptions, outbox: Outbox
    ) -> None:
        self._channel = channel
        self._postprocessor, self._route = postprocessor, postprocessor.route
        self._options = options
        self._outbox = outbox
        self._endpointer = Endpointer(options)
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
        self._endpointer.append(samples)
        if self.room:
            return
        if self._endpointer.position == self._judgement_due:
            for piece in self._endpointer.judge():
                await self._close(piece)
        if self._endpointer.in_sentence:
            await self._advance_sentence()
        self._plan()

    async def finalise(self, *, always_answer: bool) -> None:
        for piece in self._endpointer.judge():
            await self._close(piece)
        await self._close(self._endpointer.cut(), always_answer=always_answer)
        self._plan()

    def _plan(self) -> None:
        endpointer = self._endpointer
        self._due = self._judgement_due = self._step_from(endpointer.due)
        if endpointer.in_sentence:
            wanted = self._interims.wanted if self._interims else 0
            # Interims get only audio that no endpoint can cut off, so look for one a step earlier.
            ahead = max(wanted, endpointer.earliest_cut + 1) - STEP
            self._judgement_due = min(self._judgement_due, self._step_from(ahead))
            wanted = wanted if wanted > endpointer.position else self._step_from(wanted)
            self._due = min(self._judgement_due, wanted)

    def _step_from(self, position: int) -> int:
        """The first multiple of STEP from `position` on that is still to come."""
        return -(-max(position, self._endpointer.position + 1) // STEP) * STEP

    async def _advance_sentence(self) -> None:
        endpointer, interims = self._endpointer, self._open_interims(self._endpointer.start)
        await interims.advance(endpointer.settled(interims.position))
        if endpointer.position % STEP == 0:
            words_end = await interims.words_stopped()
            for piece in [] if words_end is None else endpointer.cut_after_words(words_end):
                await self._close(piece)

    async def _close(self, piece: Piece, *, always_answer: bool = False) -> None:
        interims = (
            self._open_interims(piece.start) if self._route.finals.description.streaming else None
        )
        tokens = (
            await interims.finish(piece) if isinstance(interims, StreamingInterimDecoder) else None
        )
        # A word spoken just before a forced cut may be decoded after it, in what is only silence.
        inherits = tokens is not None and self._last_cut_forced
        if tokens is None or not piece.forced:
            self.close_interims()
        self._sentence_start, self._last_cut_forced = piece.end, piece.forced
        final = self._final(piece, tokens, inherits=inherits, always_answer=always_answer)
        await self._outbox.add_final(self._channel, final, piece.decided_at / SAMPLE_RATE)

    async def _final(
        self, piece: Piece, tokens: Tokens | None, *, inherits: bool, always_answer: bool
    ) -> Segment | None:
        speech, segments = await self._postprocessor.off_loop(examine, piece), []
        if tokens is None:
            segments = (
                await recognize_speech(speech, self._postprocessor, Priority.LIVE) if speech else []
            )
        elif speech or inherits:
            speech = speech or Speech(piece, np.ones(1, np.bool_))
            segments = [await self._postprocessor.segment(speech, tokens, Priority.LIVE)]
        if segments := [segment for segment in segments if segment.text]:
            return replace(merge(segments), channel=self._channel)
        seconds = piece.end / SAMPLE_RATE
        return Segment("", seconds, seconds, channel=self._channel) if always_answer else None

    def _open_interims(self, start: int) -> InterimDecoder:
        if not self._interims:
            self._sentence_start, model = start, self._route.interims
            show = self._show if self._options.interim_results else None
            quiet = self._options.end_silence_ms * SAMPLE_RATE // 1000 + _EVIDENCE_MARGIN
            self._interims = (
                StreamingInterimDecoder(model, start, quiet, show)
                if model.description.streaming
                else OfflineInterimDecoder(model, start, quiet, self._route.config, show)
            )
        return self._interims

    def close_interims(self) -> None:
        if self._interims:
            self._interims.close()
        self._interims = None

    def _show(self, model: ModelClient, tokens: Tokens, position: int) -> None:
        if words := model.spell(tokens):
            start, end = self._sentence_start / SAMPLE_RATE, position / SAMPLE_RATE
            self._outbox.show(
                Update(Segment(sentence(words), start, end, channel=self._channel), False, end)
            )
