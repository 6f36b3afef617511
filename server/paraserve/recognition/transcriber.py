"""Takes a piece to its segments: the model, hotwords, skipped speech, word times, readable text."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.jobs import TIMES_A_TOKEN, Priority, Tokens
from paraserve.messages.phrases import Phrases
from paraserve.recognition.account import Account
from paraserve.recognition.pieces import Piece
from paraserve.recognition.postprocessor import Postprocessor
from paraserve.recognition.routing import Route
from paraserve.recognition.segments import Timeline, split_sentences
from paraserve.recognition.skips import fill_skips, warn_of_skips
from paraserve.types import AudioWarning, Segment

# A sentence this long is its own context.
_WITH_CONTEXT_SAMPLES = 12 * SAMPLE_RATE
# A model may place a word this much before its sound.
_EARLY_SECONDS = 0.1


@dataclass(frozen=True)
class Transcriber:
    """For one request."""

    route: Route
    account: Account
    phrases: Phrases | None = None

    async def transcribe(
        self,
        piece: Piece,
        priority: Priority,
        tokens: Tokens | None = None,
        before: Floats | None = None,
    ) -> tuple[list[Segment], list[AudioWarning]]:
        """`tokens` are the model's, if it has run already.

        A live sentence gives the speech `before` it, if only none, and gets at most one segment.
        """
        model, route, whole = self.route.finals, self.route, before is not None
        tokens = tokens or await self._decode(piece, priority, before)
        if self.phrases and not model.description.transducer:
            tokens = await self.account.off_loop(self._boost, tokens, self.phrases)
        words = model.spell(tokens)
        warnings = warn_of_skips(piece, tokens, words) if route.vad else []
        if not words:
            return [], warnings

        timeline = Timeline(piece, tokens, words, model.description)
        postprocessor = Postprocessor(route, priority)
        turns = [words] if whole else timeline.turns(punctuated=postprocessor.punctuates)
        parts = await asyncio.gather(*map(postprocessor.polish, turns))
        if postprocessor.punctuates and timeline.timed and not whole:
            parts = [each for turn in parts for each in split_sentences(turn)]
        return [
            timeline.segment(each, word_times=route.config.word_times) for each in parts
        ], warnings

    async def _decode(self, piece: Piece, priority: Priority, before: Floats | None) -> Tokens:
        model = self.route.finals
        config = replace(self.route.config, word_times=model.description.word_times)
        decode = partial(model.decode, priority=priority, config=config, phrases=self.phrases)
        room = _WITH_CONTEXT_SAMPLES - len(piece.samples)
        if before is not None and room > 0 and len(before := before[-room:]):
            tokens = await decode(np.concatenate([before, piece.samples]))
            tokens = self._after(tokens, len(before) / SAMPLE_RATE)
        else:
            tokens = await decode(piece.samples)
        if model.description.transducer:
            return await fill_skips(piece, tokens, model, decode)
        return tokens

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
