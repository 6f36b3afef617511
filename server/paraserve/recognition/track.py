"""Follows one track of a live stream: its sentences, their interims and their finals."""

from dataclasses import replace

import numpy as np

from paraserve.arrays import SAMPLE_RATE, Floats
from paraserve.config import LiveOptions
from paraserve.jobs import Priority, Tokens
from paraserve.recognition.following import ChunkFollower, Follower, RepeatFollower
from paraserve.recognition.islands import hear_speech
from paraserve.recognition.link import ModelLink
from paraserve.recognition.outbox import Outbox
from paraserve.recognition.segmenter import Piece, Segmenter
from paraserve.recognition.segments import Speech, examine, merge
from paraserve.recognition.writing import Writer
from paraserve.results import Segment, Update
from paraserve.text.words import sentence

STEP = SAMPLE_RATE // 10
"""The model's evidence is weighed only at multiples of this, so packet sizes cannot matter."""
# A model is less exact about where a word ends than the sound is.
_EVIDENCE_MARGIN = SAMPLE_RATE // 5


class Track:
    def __init__(self, channel: int, writer: Writer, options: LiveOptions, outbox: Outbox) -> None:
        self._channel = channel
        self._writer, self._route = writer, writer.route
        self._options = options
        self._outbox = outbox
        self._segmenter = Segmenter(options)
        self._follower: Follower | None = None
        self._sentence_start = 0
        self._last_cut_forced = False
        self._plan()

    @property
    def room(self) -> int:
        """The samples that it takes to reach a chunk, or a point where a cut may be decided."""
        return self._due - self._segmenter.position

    async def step(self, samples: Floats) -> None:
        """Takes at most `room` samples."""
        self._segmenter.append(samples)
        if self.room:
            return
        if self._segmenter.position == self._judgement_due:
            for piece in self._segmenter.judge():
                await self._close(piece)
        if self._segmenter.in_sentence:
            await self._follow_sentence()
        self._plan()

    async def finalise(self, *, always_answer: bool) -> None:
        for piece in self._segmenter.judge():
            await self._close(piece)
        await self._close(self._segmenter.cut(), always_answer=always_answer)
        self._plan()

    def _plan(self) -> None:
        segmenter = self._segmenter
        self._due = self._judgement_due = self._step_from(segmenter.due)
        if segmenter.in_sentence:
            wanted = self._follower.wanted if self._follower else 0
            # The follower gets only settled audio, so what it wants is judged a step ahead.
            ahead = max(wanted, segmenter.earliest_cut + 1) - STEP
            self._judgement_due = min(self._judgement_due, self._step_from(ahead))
            wanted = wanted if wanted > segmenter.position else self._step_from(wanted)
            self._due = min(self._judgement_due, wanted)

    def _step_from(self, position: int) -> int:
        """The first multiple of STEP from `position` on that is still to come."""
        return -(-max(position, self._segmenter.position + 1) // STEP) * STEP

    async def _follow_sentence(self) -> None:
        segmenter, follower = self._segmenter, self._follow(self._segmenter.start)
        await follower.advance(segmenter.settled(follower.position))
        if segmenter.position % STEP == 0:
            words_end = await follower.words_stopped()
            for piece in [] if words_end is None else segmenter.cut_after_words(words_end):
                await self._close(piece)

    async def _close(self, piece: Piece, *, always_answer: bool = False) -> None:
        follower = self._follow(piece.start) if self._route.finals.info.streaming else None
        tokens = await follower.finish(piece) if isinstance(follower, ChunkFollower) else None
        # A word spoken just before a forced cut may be decoded after it, in what is only silence.
        inherits = tokens is not None and self._last_cut_forced
        if tokens is None or not piece.forced:
            self.stop_following()
        self._sentence_start, self._last_cut_forced = piece.end, piece.forced
        final = self._final(piece, tokens, inherits=inherits, always_answer=always_answer)
        await self._outbox.add_final(self._channel, final, piece.decided_at / SAMPLE_RATE)

    async def _final(
        self, piece: Piece, tokens: Tokens | None, *, inherits: bool, always_answer: bool
    ) -> Segment | None:
        speech, segments = await self._writer.off_loop(examine, piece), []
        if tokens is None:
            segments = await hear_speech(speech, self._writer, Priority.LIVE) if speech else []
        elif speech or inherits:
            speech = speech or Speech(piece, np.ones(1, np.bool_))
            segments = [await self._writer.segment(speech, tokens, Priority.LIVE)]
        if segments := [segment for segment in segments if segment.text]:
            return replace(merge(segments), channel=self._channel)
        seconds = piece.end / SAMPLE_RATE
        return Segment("", seconds, seconds, channel=self._channel) if always_answer else None

    def _follow(self, start: int) -> Follower:
        if not self._follower:
            self._sentence_start, model = start, self._route.interims
            show = self._show if self._options.interim_results else None
            quiet = self._options.end_silence_ms * SAMPLE_RATE // 1000 + _EVIDENCE_MARGIN
            self._follower = (
                ChunkFollower(model, start, quiet, show)
                if model.info.streaming
                else RepeatFollower(model, start, quiet, self._route.config, show)
            )
        return self._follower

    def stop_following(self) -> None:
        if self._follower:
            self._follower.close()
        self._follower = None

    def _show(self, model: ModelLink, tokens: Tokens, position: int) -> None:
        if words := model.spell(tokens):
            start, end = self._sentence_start / SAMPLE_RATE, position / SAMPLE_RATE
            self._outbox.show(
                Update(Segment(sentence(words), start, end, channel=self._channel), False, end)
            )
