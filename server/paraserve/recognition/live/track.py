"""Follows one track of a live stream: its sentences, their interims and their finals."""

from dataclasses import replace

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, find_sound
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.description import ModelKind
from paraserve.messages.jobs import Priority, Tokens
from paraserve.recognition.decoder import Take
from paraserve.recognition.language_trail import LanguageTrail, Place
from paraserve.recognition.live.early_final import Guess
from paraserve.recognition.live.endpointer import Endpoint, Endpointer, Onset, Skipped
from paraserve.recognition.live.interims import (
    InterimDecoder,
    OfflineInterimDecoder,
    StreamingInterimDecoder,
)
from paraserve.recognition.live.outbox import Outbox
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.pieces import Piece
from paraserve.recognition.strays import LiveStrays
from paraserve.recognition.transcriber import Heard, Transcriber
from paraserve.recognition.vad import LiveVad
from paraserve.text.words import sentence
from paraserve.types import AudioWarning, LiveOptions, Segment, Update

STEP = SAMPLE_RATE // 10
"""Interims have the VAD asked only at multiples of this, so packet sizes cannot matter."""
# Seconds that a model takes for a second of audio. A faster one gains nothing by starting early.
_WORTH_A_GUESS = 0.005
# A new steady noise stands out for a second. Only hindsight can tell it from a burst that short.
_NEW_NOISE_FRAMES = 55


class Track:
    def __init__(
        self, channel: int, transcriber: Transcriber, options: LiveOptions, outbox: Outbox
    ) -> None:
        self._channel = channel
        self._transcriber, self._route = transcriber, transcriber.route
        self._options = options
        self._outbox = outbox
        self._vad = LiveVad(self._route)
        model = self._route.finals.description
        context = model.live_context_seconds * SAMPLE_RATE
        slow = model.device == "cpu" and model.cost * model.parallelism >= _WORTH_A_GUESS
        guesses = slow and model.kind is not ModelKind.STREAMING
        self._endpointer = Endpointer(options, self._vad, context, guesses=guesses)
        self._interims: InterimDecoder | None = None
        self._guess: Guess | None = None
        self._sentence_start = 0
        self._last_cut_forced = False
        self._strays = LiveStrays()
        self._trail = LanguageTrail()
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
            self._keep_guessing()
        if endpointer.in_sentence and (interims := self._open_interims(endpointer.start)):
            await interims.advance(endpointer.settled(interims.position))
        self._plan()

    async def finalise(self, ended_by: str) -> None:
        await self._judge()
        endpointer = self._endpointer
        strays = [] if endpointer.in_sentence else self._strays.push(endpointer.skip_rest())
        # The last stray stands in for the sentence, so it answers a request.
        last = strays.pop() if strays else None
        await self._add_strays(strays, endpointer.position)
        await self._close(endpointer.cut(ended_by), last)
        self._plan()

    async def reconfigure(self, transcriber: Transcriber, options: LiveOptions) -> None:
        await self._judge()
        self._transcriber, self._options = transcriber, options
        self._endpointer.configure(options)
        self._drop_guess()
        self._plan()

    def close(self) -> None:
        self._close_interims()
        self._drop_guess()

    def _plan(self) -> None:
        endpointer = self._endpointer
        self._due = self._judgement_due = self._step_from(endpointer.due, FRAME_SAMPLES)
        if endpointer.in_sentence and self._interims:
            wanted = self._interims.wanted
            # Interims get only audio that no endpoint can cut off, so look for one a step earlier.
            ahead = max(wanted, endpointer.earliest_cut + 1) - STEP
            self._judgement_due = min(self._judgement_due, self._step_from(ahead, STEP))
            wanted = wanted if wanted > endpointer.position else self._step_from(wanted, STEP)
            self._due = min(self._judgement_due, wanted)

    def _step_from(self, position: int, step: int) -> int:
        """The first multiple of `step` from `position` on that is still to come."""
        return -(-max(position, self._endpointer.position + 1) // step) * step

    async def _judge(self) -> None:
        endpointer = self._endpointer
        speech = await self._vad.push(
            endpointer.take_new_frames(),
            in_sentence=endpointer.in_sentence,
            attentive=self._options.speech_events,
        )
        for found in endpointer.judge(speech):
            if isinstance(found, Skipped):
                await self._add_strays(self._strays.push(found), found.decided_at)
            elif isinstance(found, Onset):
                self._announce("speech-started", *found)
            else:
                self._strays.follow(found.samples)
                await self._close(found)

    async def _add_strays(self, strays: list[Piece], decided_at: int) -> None:
        for stray in strays:
            final = self._stray_final(self._transcriber, stray, decided_at / SAMPLE_RATE)
            await self._outbox.add_final(self._channel, final, decided_at / SAMPLE_RATE)

    async def _stray_final(
        self, transcriber: Transcriber, stray: Piece, decided: float
    ) -> Update | list[AudioWarning]:
        with self._trail.next_place() as place:
            segments, warnings = await _transcribe_stray(transcriber, stray, place)
        if not segments:
            return warnings
        segment = replace(segments[0], channel=self._channel)
        return Update(segment, True, decided, tuple(warnings), "pause")

    def _announce(self, event: str, position: int, decided_at: int) -> None:
        segment = Segment("", position / SAMPLE_RATE, position / SAMPLE_RATE, channel=self._channel)
        self._outbox.announce(Update(segment, False, decided_at / SAMPLE_RATE, event=event))

    def _keep_guessing(self) -> None:
        """Decodes the sentence during the pause that may end it, if the engine has time."""
        likely = self._endpointer.likely_sentence
        if self._guess and not (likely and self._guess.holds_for(likely)):
            self._drop_guess()
        if likely and not self._guess and self._transcriber.lease.priority is Priority.LIVE:
            self._guess = Guess(self._transcriber, likely)

    def _drop_guess(self) -> None:
        if self._guess:
            self._guess.cancel()
        self._guess = None

    def _close_interims(self) -> None:
        if self._interims:
            self._interims.close()
        self._interims = None

    async def _close(self, ended: Endpoint, stray: Piece | None = None) -> None:
        if ended.speech_end is not None:
            self._announce("speech-ended", ended.speech_end, ended.decided_at)
        first_pass: Tokens | Guess | None = None
        if self._route.finals.description.kind is ModelKind.STREAMING:
            interims = self._open_interims(ended.start)
            assert isinstance(interims, StreamingInterimDecoder)
            first_pass = await interims.finish(ended)
        # A word spoken just before a forced cut may be decoded after it, in what is only silence.
        inherits = first_pass is not None and self._last_cut_forced
        if first_pass is None or not ended.forced:
            self._close_interims()
        if self._guess and self._guess.holds_for(ended.spoken):
            first_pass, self._guess = self._guess, None
        self._drop_guess()
        self._sentence_start, self._last_cut_forced = ended.end, ended.forced
        final = self._final(self._transcriber, ended, first_pass, stray, inherits=inherits)
        await self._outbox.add_final(self._channel, final, ended.decided_at / SAMPLE_RATE)

    async def _final(
        self,
        transcriber: Transcriber,
        ended: Endpoint,
        first_pass: Tokens | Guess | None,
        stray: Piece | None,
        *,
        inherits: bool,
    ) -> Update | list[AudioWarning]:
        seconds, decided = ended.end / SAMPLE_RATE, ended.decided_at / SAMPLE_RATE
        segments, warnings = list[Segment](), list[AudioWarning]()
        with self._trail.next_place() as place:
            piece = await transcriber.lease.run(self._as_piece, ended)
            if stray:
                segments, warnings = await _transcribe_stray(transcriber, stray, place)
            elif piece.speech.any() or (inherits and len(piece)):
                take = Take(ended.spoken.samples, ended.spoken.before)
                tokens = await first_pass.tokens() if isinstance(first_pass, Guess) else first_pass
                tokens = tokens or await transcriber.decode(take)
                at_a_cut = inherits or (ended.forced and isinstance(first_pass, Tokens))
                segments, warnings = await transcriber.transcribe(
                    piece, take, tokens, place, whole=True, at_a_cut=at_a_cut
                )
        awaited = ended.ended_by == "request" or ended.speech_end is not None
        lost_speech = any(each.kind == "no-words" for each in warnings)
        if not (segments or lost_speech or awaited):
            return warnings
        segment = replace(
            segments[0] if segments else Segment("", seconds, seconds), channel=self._channel
        )
        return Update(segment, True, decided, tuple(warnings), ended.ended_by)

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
            if model.description.kind is ModelKind.STREAMING and (
                show or model is self._route.finals
            ):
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


async def _transcribe_stray(transcriber: Transcriber, stray: Piece, place: Place) -> Heard:
    if np.count_nonzero(stray.sound) <= _NEW_NOISE_FRAMES:
        hindsight = await transcriber.lease.run(find_sound, stray.samples)
        stray = replace(stray, sound=stray.sound & hindsight)
    return await transcriber.transcribe_stray(stray, place, whole=True)
