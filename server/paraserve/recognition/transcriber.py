"""Takes a piece to its segments: the model, hotwords, skipped speech, word times, readable text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from paraserve.audio.bursts import MARGIN_FRAMES, find_bursts, is_speech_like
from paraserve.audio.warnings import Warnings, warning
from paraserve.errors import check_size
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import TIMES_A_TOKEN, Priority, Tokens
from paraserve.messages.phrases import Phrases
from paraserve.process import gather
from paraserve.recognition.account import Account, Holding
from paraserve.recognition.losses import warn_of_losses
from paraserve.recognition.pieces import Piece
from paraserve.recognition.postprocessor import Postprocessor
from paraserve.recognition.routing import Route
from paraserve.recognition.segments import Timeline
from paraserve.recognition.skips import fill_skips
from paraserve.text.sentences import split_sentences
from paraserve.text.words import spoken_tokens
from paraserve.types import MOST_HOTWORDS, AudioWarning, Hotword, Segment

# A sentence this long is its own context.
_WITH_CONTEXT_SAMPLES = 12 * SAMPLE_RATE
# A model may place a word this much before its sound.
_EARLY_SECONDS = 0.1
# Models find words in music and noise too, but are less sure of those.
_MIN_STRAY_LOG_PROBABILITY = -0.2
# A list is held as it was sent and as it is searched, at up to four bytes a character.
_BYTES_A_HOTWORD, _BYTES_A_CHARACTER = 400, 12


class Heard(NamedTuple):
    segments: list[Segment]
    warnings: list[AudioWarning]


@dataclass(frozen=True)
class Transcriber:
    """For one request."""

    route: Route
    account: Account
    phrases: Phrases | None = None

    async def with_hotwords(
        self, hotwords: Sequence[Hotword], memory: Holding, warnings: Warnings, seconds: float = 0
    ) -> Self:
        check_size("hotwords", len(hotwords), MOST_HOTWORDS)
        characters = sum(len(text) for text, _ in hotwords)
        memory.resize(_BYTES_A_HOTWORD * len(hotwords) + _BYTES_A_CHARACTER * characters)
        if not hotwords:
            return replace(self, phrases=None) if self.phrases else self
        model = self.route.finals
        phrases, problem = await self.account.off_loop(lambda: model.booster.prepare((*hotwords,)))
        if problem:
            warnings.note("hotword", problem, seconds)
        return replace(self, phrases=phrases or None)

    async def decode(
        self, samples: Floats, priority: Priority, before: Floats | None = None
    ) -> Tokens:
        """The model's first pass. `before` is earlier speech, as context."""
        room = _WITH_CONTEXT_SAMPLES - len(samples)
        if before is None or room <= 0 or not len(before := before[-room:]):
            return await self._run(samples, priority)
        tokens = await self._run(np.concatenate([before, samples]), priority)
        return self._after(tokens, len(before) / SAMPLE_RATE)

    async def transcribe(
        self, piece: Piece, tokens: Tokens, priority: Priority, *, whole: bool = False
    ) -> Heard:
        """Takes the first pass's tokens. `whole` gives at most one segment."""
        segments, warnings = await self._to_segments(piece, tokens, priority, whole)
        if not segments and self.route.vad:
            # A model may hear a faint word once there is less silence around it.
            retried = await self.transcribe_stray(piece, priority, whole=whole)
            if retried.segments:
                return retried
        return Heard(segments, warnings)

    async def transcribe_stray(
        self, piece: Piece, priority: Priority, *, whole: bool = False
    ) -> Heard:
        """For sound that may be no speech, so its words stand only if the model is sure of them."""
        bursts = find_bursts(piece.sound)
        if not bursts:
            return Heard([], [])
        sound = slice(bursts[0].start, bursts[-1].stop)
        if is_speech_like(piece[sound].samples):
            stray = piece[max(0, sound.start - MARGIN_FRAMES) : sound.stop + MARGIN_FRAMES]
            tokens = await self.decode(stray.samples, priority)
            scores = tokens.scores[spoken_tokens(self.route.finals.spell(tokens)), 0]
            if len(scores) and scores.mean() >= _MIN_STRAY_LOG_PROBABILITY:
                return await self._to_segments(stray, tokens, priority, whole)
        return Heard([], [warning("not-speech", *piece.seconds(sound))])

    async def _to_segments(
        self, piece: Piece, tokens: Tokens, priority: Priority, whole: bool
    ) -> Heard:
        model, route = self.route.finals, self.route
        if model.description.transducer:
            tokens = await fill_skips(piece, tokens, model, partial(self._run, priority=priority))
        if self.phrases and not model.description.transducer:
            tokens = await self.account.off_loop(self._boost, tokens, self.phrases)
        words = model.spell(tokens)
        warnings = warn_of_losses(piece, tokens, words) if route.vad else []
        if not words:
            return Heard([], warnings)

        timeline = Timeline(piece, tokens, words, model.description)
        postprocessor = Postprocessor(route, priority, tokens.labels.language)
        warnings += postprocessor.warnings(int(piece.positions[0]) / SAMPLE_RATE)
        turns = [words] if whole else timeline.turns(punctuated=postprocessor.punctuates)
        parts = await gather([*map(postprocessor.polish, turns)])
        if postprocessor.punctuates and timeline.timed and not whole:
            parts = [
                each for turn in parts for each in split_sentences(turn, tokens.labels.language)
            ]
        segments = [timeline.segment(each, word_times=route.config.word_times) for each in parts]
        return Heard(segments, warnings)

    async def _run(self, samples: Floats, priority: Priority) -> Tokens:
        model = self.route.finals
        config = replace(self.route.config, word_times=model.description.word_times)
        return await model.decode(samples, priority, config, self.phrases)

    def _after(self, tokens: Tokens, seconds: float) -> Tokens:
        """The words from then on, with times from then."""
        middles = tokens.token_times[1::TIMES_A_TOKEN]
        firsts = (word.first_token for word in self.route.finals.spell(tokens))
        later = (first for first in firsts if middles[first] >= seconds - _EARLY_SECONDS)
        _, rest = tokens.split(next(later, len(tokens.ids)))
        return replace(rest, token_times=(rest.token_times - seconds).clip(0))

    def _boost(self, tokens: Tokens, phrases: Phrases) -> Tokens:
        model, frames = self.route.finals, tokens.frames or tokens
        choices = model.booster.choose(frames.ids, frames.scores, phrases)[:, None]
        order = np.argsort(np.arange(frames.ids.shape[1]) != choices, axis=1, kind="stable")
        ids = np.take_along_axis(frames.ids, order, 1)
        scores = np.take_along_axis(frames.scores, order, 1)
        return model.collapse(replace(frames, ids=ids, scores=scores))
