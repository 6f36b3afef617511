"""Takes one track's ended sentences, and its strays, to their finals."""

from dataclasses import dataclass, replace

import numpy as np

from paraserve.audio.level import FRAME_SAMPLES, find_sound
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import Tokens
from paraserve.recognition.language_trail import LanguageTrail, Place
from paraserve.recognition.live.early_final import EarlyFinal, SentenceAudio
from paraserve.recognition.live.endpointer import Ended
from paraserve.recognition.live.outbox import FinalOrWarnings
from paraserve.recognition.pieces import Piece
from paraserve.recognition.transcriber import Heard, Transcriber
from paraserve.types import Segment, Update

# A new steady noise stands out for a second. Only hindsight can tell it from a burst that short.
_NEW_NOISE_FRAMES = 55


@dataclass(frozen=True)
class ClosedSentence:
    """All that a final needs, so that the track can move on while it is decoded."""

    ended: Ended
    samples: Floats
    probabilities: Floats
    audio: SentenceAudio
    follows_cut: bool
    early_final: EarlyFinal | None
    streamed: Tokens | None
    """Its tokens, if a streaming model gives the finals."""
    stray: Piece | None
    """Sound that the VAD left out, which stands in for a sentence that never opened."""


class Finals:
    """Its coroutines run side by side, but must be started in the order of the audio."""

    def __init__(self, channel: int) -> None:
        self._channel = channel
        self._trail = LanguageTrail()

    async def of_sentence(
        self, transcriber: Transcriber, sentence: ClosedSentence
    ) -> FinalOrWarnings:
        ended = sentence.ended
        with self._trail.next_place() as place:
            if sentence.stray:
                heard = await _transcribe_stray(transcriber, sentence.stray, place)
            else:
                heard = await _transcribe_sentence(transcriber, sentence, place)
        if heard.segments:
            return self._final(heard, ended.decided_at, ended.ended_by)
        is_awaited = ended.ended_by == "request" or ended.speech_end is not None
        lost_speech = any(each.kind == "no-words" for each in heard.warnings)
        if is_awaited or lost_speech:
            empty = Segment("", ended.end / SAMPLE_RATE, ended.end / SAMPLE_RATE)
            return self._final(Heard([empty], heard.warnings), ended.decided_at, ended.ended_by)
        return heard.warnings

    async def of_stray(
        self, transcriber: Transcriber, stray: Piece, decided_at: int
    ) -> FinalOrWarnings:
        with self._trail.next_place() as place:
            heard = await _transcribe_stray(transcriber, stray, place)
        return self._final(heard, decided_at, "pause") if heard.segments else heard.warnings

    def _final(self, heard: Heard, decided_at: int, ended_by: str) -> Update:
        segment = replace(heard.segments[0], channel=self._channel)
        return Update(segment, True, decided_at / SAMPLE_RATE, tuple(heard.warnings), ended_by)


async def _transcribe_sentence(
    transcriber: Transcriber, sentence: ClosedSentence, place: Place
) -> Heard:
    piece = await transcriber.lease.run(
        _as_piece, sentence, transcriber.route.finals.description.vad
    )
    is_streamed = sentence.streamed is not None
    # A streaming model may give a word only after the cut for length that follows it.
    may_hold_late_word = is_streamed and sentence.follows_cut
    if not (piece.speech.any() or (may_hold_late_word and len(piece))):
        return Heard([], [])
    take = sentence.audio.take
    tokens = sentence.streamed
    if sentence.early_final:
        tokens = await sentence.early_final.tokens()
    if tokens is None:
        tokens = await transcriber.decode(take)
    at_a_cut = may_hold_late_word or (is_streamed and sentence.ended.ended_by == "length")
    return await transcriber.transcribe(piece, take, tokens, place, whole=True, at_a_cut=at_a_cut)


def _as_piece(sentence: ClosedSentence, vad: str) -> Piece:
    sound = find_sound(sentence.samples)
    # With hindsight, the level detector can tell a click or a new steady noise from speech.
    speech = sound.astype(np.float32) if vad == "level" else sentence.probabilities
    positions = np.arange(sentence.ended.start, sentence.ended.end, FRAME_SAMPLES)
    return Piece(sentence.samples, speech, sound, positions)


async def _transcribe_stray(transcriber: Transcriber, stray: Piece, place: Place) -> Heard:
    if np.count_nonzero(stray.sound) <= _NEW_NOISE_FRAMES:
        hindsight = await transcriber.lease.run(find_sound, stray.samples)
        stray = replace(stray, sound=stray.sound & hindsight)
    return await transcriber.transcribe_stray(stray, place, whole=True)
