"""Follows one track of a live stream: feeds its endpointer, and acts on each of its outputs."""

import asyncio
from collections.abc import Sequence
from functools import partial

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.description import ModelKind
from paraserve.messages.jobs import Priority, Tokens
from paraserve.recognition.live.early_final import SentenceAudio, gains_from_early_finals
from paraserve.recognition.live.endpointer import (
    Ended,
    EndedBy,
    Endpointer,
    LikelyEnd,
    Onset,
    Opened,
    Output,
    Resumed,
    Skipped,
    round_up,
)
from paraserve.recognition.live.finals import ClosedSentence, Finals
from paraserve.recognition.live.interims import OfflineInterimDecoder, StreamingInterimDecoder
from paraserve.recognition.live.outbox import Outbox
from paraserve.recognition.live.sentence import OpenSentence
from paraserve.recognition.live.tape import Tape
from paraserve.recognition.pieces import Piece
from paraserve.recognition.strays import LiveStrays
from paraserve.recognition.transcriber import Transcriber
from paraserve.recognition.vad import LiveVad
from paraserve.text import words
from paraserve.types import LiveOptions, Segment, Update

STEP = SAMPLE_RATE // 10
"""Interims have the VAD asked only at multiples of this, so packet sizes cannot matter."""


class Track:
    """After one of its methods has failed, it can still be finalised, but takes no more audio."""

    def __init__(
        self,
        channel: int,
        transcriber: Transcriber,
        options: LiveOptions,
        outbox: Outbox,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._channel = channel
        self._transcriber = transcriber
        self._route = transcriber.route
        self._options = options
        self._outbox = outbox
        self._tasks = tasks
        self._tape = Tape()
        self._vad = LiveVad(self._route, finds_onsets=options.speech_events)
        self._endpointer = Endpointer(
            options,
            self._tape.quietest_point,
            vad_step=self._vad.step_samples,
            hidden_pause=self._vad.hidden_pause_samples,
            early_finals=gains_from_early_finals(self._route.finals.description),
        )
        self._sentence: OpenSentence | None = None
        self._streaming: StreamingInterimDecoder | None = None
        """If it gives the finals too, it runs on across a cut for length."""
        self._earlier_speech: Floats = np.empty(0, np.float32)
        self._strays = LiveStrays()
        self._finals = Finals(channel)
        self._lost_a_sentence = False
        self._plan()

    @property
    def samples_until_due(self) -> int:
        """Until a chunk is complete, or the endpointer may have something to decide."""
        return self._due - self._tape.end

    async def step(self, samples: Floats) -> None:
        """Takes at most `samples_until_due`."""
        self._tape.append(samples)
        if self.samples_until_due:
            return
        if self._tape.end == self._vad_due:
            # A stray's final must keep its place among the other tracks' results.
            await self._judge(at_once=self._strays.holds_sound)
            if self._sentence and self._transcriber.lease.priority is Priority.LIVE:
                self._sentence.offer_early_final(self._tasks, self._transcriber)
        interims = self._interims
        if interims:
            settled = min(self._tape.end, self._endpointer.earliest_cut)
            await interims.advance(self._tape.read(interims.position, settled))
        self._plan()

    async def finalise(self, ended_by: EndedBy) -> None:
        if self._lost_a_sentence:
            return  # A later final would hide the hole. The stream ends with the error.
        await self._judge(at_once=True)
        skipped, ended = self._endpointer.finalise(self._tape.end, ended_by)
        last_stray = None
        if skipped:
            strays = self._find_strays(skipped)
            last_stray = strays.pop() if strays else None  # It answers the request.
            await self._add_strays(strays, skipped.decided_at)
        await self._close_sentence(ended, last_stray)
        self._plan()

    async def reconfigure(self, transcriber: Transcriber, options: LiveOptions) -> None:
        await self._judge(at_once=True)
        self._transcriber = transcriber
        self._options = options
        self._endpointer.configure(options)
        if self._sentence:
            self._sentence.drop_early_final()
        self._plan()

    def close(self) -> None:
        if self._sentence:
            self._sentence.close()
        self._sentence = None
        self._close_streaming()

    # When to act

    def _plan(self) -> None:
        decision = self._endpointer.next_decision(self._vad.position)
        self._due = self._vad_due = self._next_multiple(FRAME_SAMPLES, decision)
        interims = self._interims
        if not interims:
            return
        wanted = interims.wanted
        # Interims get only audio that no endpoint can cut off, so look for one a step earlier.
        ahead = max(wanted, self._endpointer.earliest_cut + 1) - STEP
        self._vad_due = min(self._vad_due, self._next_multiple(STEP, ahead))
        if wanted <= self._tape.end:
            wanted = self._next_multiple(STEP, wanted)
        self._due = min(self._vad_due, wanted)

    def _next_multiple(self, step: int, position: int) -> int:
        """The first multiple of `step` from `position` on that is still to come."""
        return round_up(max(position, self._tape.end + 1), step)

    # The endpointer's outputs

    async def _judge(self, *, at_once: bool) -> None:
        frames_end = self._tape.end - self._tape.end % FRAME_SAMPLES
        samples = self._tape.read(self._vad.position, frames_end)
        in_sentence = self._sentence is not None
        speech = await self._vad.push(samples, in_sentence=in_sentence, at_once=at_once)
        probabilities = speech.tolist()
        self._tape.append_probabilities(probabilities)
        for output in self._endpointer.push(probabilities):
            await self._act_on(output)
        self._tape.forget_before(self._endpointer.needed_from)

    async def _act_on(self, output: Output) -> None:
        match output:
            case Skipped():
                await self._add_strays(self._find_strays(output), output.decided_at)
            case Opened():
                self._open_sentence(output.start, follows_cut=output.follows_cut)
            case Onset():
                self._announce("speech-started", output.position, output.decided_at)
            case LikelyEnd():
                assert self._sentence
                self._sentence.expect_end(self._audio(self._sentence.start, output.model_end))
            case Resumed():
                assert self._sentence
                self._sentence.drop_early_final()
            case Ended():
                self._strays.follow(self._tape.read(output.start, output.end))
                await self._close_sentence(output)

    def _find_strays(self, skipped: Skipped) -> list[Piece]:
        samples = self._tape.read(skipped.start, skipped.end)
        return self._strays.push(skipped.start, samples, last=skipped.last)

    async def _add_strays(self, strays: Sequence[Piece], decided_at: int) -> None:
        for stray in strays:
            decode = partial(self._finals.of_stray, self._transcriber, stray, decided_at)
            await self._outbox.add_final(self._channel, decode, decided_at / SAMPLE_RATE)

    def _announce(self, event: str, position: int, decided_at: int) -> None:
        segment = Segment("", position / SAMPLE_RATE, position / SAMPLE_RATE, channel=self._channel)
        self._outbox.announce(Update(segment, False, decided_at / SAMPLE_RATE, event=event))

    # Sentences

    def _open_sentence(self, start: int, *, follows_cut: bool) -> OpenSentence:
        sentence = self._sentence = OpenSentence(start, follows_cut=follows_cut)
        model = self._route.interims
        show = self._show if self._options.interim_results else None
        if model.description.kind is not ModelKind.STREAMING:
            if show:
                config = self._route.config
                decoder = OfflineInterimDecoder(model, start, config, show, self._tasks)
                sentence.offline_interims = decoder
        elif not self._streaming and (show or model is self._route.finals):
            self._streaming = StreamingInterimDecoder(model, start, show)
        return sentence

    async def _close_sentence(self, ended: Ended, stray: Piece | None = None) -> None:
        if ended.speech_end is not None:
            self._announce("speech-ended", ended.speech_end, ended.decided_at)
        had_speech = self._sentence is not None
        sentence = self._sentence or self._open_sentence(ended.start, follows_cut=False)
        streamed = await self._finish_streaming(ended)
        audio = self._audio(ended.start, ended.model_end)
        closed = ClosedSentence(
            ended=ended,
            samples=self._tape.read(ended.start, ended.end),
            probabilities=self._tape.read_probabilities(ended.start, ended.end),
            audio=audio,
            follows_cut=sentence.follows_cut,
            early_final=sentence.take_early_final(audio),
            streamed=streamed,
            stray=stray,
        )
        sentence.close()
        self._sentence = None
        if had_speech:
            self._remember_speech(closed)
        decode = partial(self._finals.of_sentence, self._transcriber, closed)
        await self._outbox.add_final(self._channel, decode, ended.decided_at / SAMPLE_RATE)

    async def _finish_streaming(self, ended: Ended) -> Tokens | None:
        """The sentence's tokens, if the streaming model gives the finals."""
        if not self._streaming or self._route.interims is not self._route.finals:
            self._close_streaming()
            return None
        rest = self._tape.read(self._streaming.position, ended.lookahead_end)
        try:
            tokens = await self._streaming.finish(ended, rest)
        except Exception:
            self._lost_a_sentence = True
            raise
        if ended.ended_by != "length":
            self._close_streaming()
        return tokens

    def _close_streaming(self) -> None:
        if self._streaming:
            self._streaming.close()
        self._streaming = None

    def _audio(self, start: int, end: int) -> SentenceAudio:
        return SentenceAudio(start, self._tape.read(start, end), self._earlier_speech)

    def _remember_speech(self, sentence: ClosedSentence) -> None:
        """As context for the next sentence, if a pause makes a clear border between the two."""
        context = self._route.finals.description.live_context_seconds * SAMPLE_RATE
        # Whoever asks for short pauses wants speed, and they leave no clear border between words.
        pauses_are_long = self._options.end_silence_ms >= LiveOptions.end_silence_ms
        if context and pauses_are_long and sentence.ended.ended_by == "pause":
            speech = np.concatenate([self._earlier_speech, sentence.samples])
            self._earlier_speech = speech[-context:]
        else:
            self._earlier_speech = np.empty(0, np.float32)

    # Interims

    @property
    def _interims(self) -> StreamingInterimDecoder | OfflineInterimDecoder | None:
        """None if nothing needs a sentence decoded before it ends."""
        if not self._sentence:
            return None
        return self._streaming or self._sentence.offline_interims

    def _show(self, tokens: Tokens, position: int) -> None:
        spellings = self._route.interims.spell(tokens)
        if spellings and self._sentence:
            start, end = self._sentence.start / SAMPLE_RATE, position / SAMPLE_RATE
            segment = Segment(words.sentence(spellings), start, end, channel=self._channel)
            self._outbox.show(Update(segment, False, end))
