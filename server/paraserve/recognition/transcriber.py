"""Takes a piece to its segments: the passes, hotwords, skipped speech, times and readable text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from paraserve.audio.bursts import MARGIN_FRAMES, find_bursts, is_speech_like
from paraserve.audio.warnings import Warnings, warning
from paraserve.errors import check_size
from paraserve.limits.lease import Hold, Lease
from paraserve.messages.jobs import Tokens
from paraserve.messages.phrases import Phrases
from paraserve.recognition.decoder import Decoder, Take
from paraserve.recognition.drift import is_garbled, survey
from paraserve.recognition.labels import Labeller
from paraserve.recognition.language_trail import Place
from paraserve.recognition.losses import warn_of_losses
from paraserve.recognition.pieces import Piece
from paraserve.recognition.postprocessor import Postprocessor
from paraserve.recognition.routing import Route
from paraserve.recognition.second_pass import SecondPass
from paraserve.recognition.segments import Timeline
from paraserve.recognition.skips import fill_skips
from paraserve.tasks import gather
from paraserve.text.words import spoken_tokens
from paraserve.types import MAX_HOTWORDS, AudioWarning, Hotword, Segment

# Models find words in music and noise too, but are less sure of those.
_MIN_STRAY_LOG_PROBABILITY = -0.2
# A list is held as it was sent and as it is searched, at up to four bytes a character.
_BYTES_PER_HOTWORD = 400
_BYTES_PER_CHARACTER = 12


class Heard(NamedTuple):
    segments: list[Segment]
    warnings: list[AudioWarning]


@dataclass(frozen=True)
class Transcriber:
    """For one request."""

    route: Route
    lease: Lease
    phrases: Phrases | None = None

    async def with_hotwords(
        self, hotwords: Sequence[Hotword], memory: Hold, warnings: Warnings, seconds: float = 0
    ) -> Self:
        check_size("hotwords", len(hotwords), MAX_HOTWORDS)
        characters = sum(len(text) for text, _ in hotwords)
        memory.resize(_BYTES_PER_HOTWORD * len(hotwords) + _BYTES_PER_CHARACTER * characters)
        if not hotwords:
            return replace(self, phrases=None) if self.phrases else self
        model = self.route.finals
        phrases, problem = await self.lease.run(lambda: model.booster.prepare((*hotwords,)))
        if problem:
            warnings.note("hotword", problem, seconds)
        return replace(self, phrases=phrases or None)

    async def decode(self, take: Take, *, optional: bool = False) -> Tokens:
        """The model's first pass. An optional one is refused unless it can start at once."""
        return await Decoder(self.route, self.phrases, optional).decode(take)

    async def transcribe(
        self,
        piece: Piece,
        take: Take,
        tokens: Tokens,
        place: Place,
        *,
        whole: bool = False,
        at_a_cut: bool = False,
    ) -> Heard:
        """`tokens` are from the first pass over `take`. `whole` gives at most one segment.

        `at_a_cut` is for a streaming model's sentence that starts or ends at a cut for length. Its
        words may fall on the other side of that cut.
        """
        tokens, usual = await self._revise(piece, take, tokens, place)
        segments, warnings = await self._to_segments(piece, tokens, usual, whole, at_a_cut)
        if not segments and self.route.vad and not at_a_cut:
            # A model may hear a faint word once there is less silence around it.
            retried = await self.transcribe_stray(piece, place, whole=whole)
            if retried.segments:
                return retried
        return Heard(segments, warnings)

    async def transcribe_stray(self, piece: Piece, place: Place, *, whole: bool = False) -> Heard:
        """For sound that may be no speech, so its words stand only if the model is sure of them."""
        place.leave()  # It must not change the text of the speech after it.
        bursts = find_bursts(piece.sound)
        if not bursts:
            return Heard([], [])
        sound = slice(bursts[0].start, bursts[-1].stop)
        if is_speech_like(piece[sound].samples):
            stray = piece[max(0, sound.start - MARGIN_FRAMES) : sound.stop + MARGIN_FRAMES]
            take = Take(stray.samples)
            tokens = await self.decode(take)
            scores = tokens.scores[spoken_tokens(self.route.finals.spell(tokens)), 0]
            if len(scores) and scores.mean() >= _MIN_STRAY_LOG_PROBABILITY:
                tokens, usual = await self._revise(stray, take, tokens, place)
                return await self._to_segments(stray, tokens, usual, whole)
        return Heard([], [warning("not-speech", *piece.seconds(sound))])

    async def _revise(
        self, piece: Piece, take: Take, tokens: Tokens, place: Place
    ) -> tuple[Tokens, str]:
        """The tokens that stand, and the language that the track was speaking, if that is known."""
        model = self.route.finals
        decoder = Decoder(self.route, self.phrases)
        if not model.description.transducer:
            if self.phrases:
                tokens = await self.lease.run(self._boost, tokens, self.phrases)
            return tokens, ""
        if not model.description.drifts:
            return await fill_skips(piece, tokens, model, decoder.decode_bare), ""
        first = survey(tokens, model)
        place.leave(first.clear[-1] if first.clear else "")
        usual = await place.earlier() or next(iter(first.clear), "")
        second_pass = SecondPass(decoder, usual)
        tokens = await second_pass.improve(take, first)
        return await fill_skips(piece, tokens, model, second_pass.decode), usual

    async def _to_segments(
        self,
        piece: Piece,
        tokens: Tokens,
        usual: str,
        whole: bool,
        at_a_cut: bool = False,
    ) -> Heard:
        route = self.route
        model = route.finals
        words = model.spell(tokens)
        warnings = warn_of_losses(piece, tokens, words, at_a_cut=at_a_cut) if route.vad else []
        if not words:
            return Heard([], warnings)

        timeline = Timeline(piece, tokens, words, model.description)
        postprocessor = Postprocessor(route)
        turns = [words] if whole else timeline.turns(punctuated=postprocessor.punctuates)
        turns = await gather([*map(postprocessor.punctuate, turns)])
        given = model.holdable(route.config.languages)
        expected = await model.lexicon(given) if given else None
        labeller = Labeller(model, tokens.labels.language, usual, expected)
        by_sentence = postprocessor.punctuates and timeline.timed and not whole
        segments = []
        for part, language, is_foreign in labeller.label(turns, by_sentence=by_sentence):
            written = postprocessor.write_numbers(part, language)
            segment = timeline.segment(written, language, word_times=route.config.word_times)
            segments.append(segment)
            warnings += postprocessor.warnings(part, language, segment.start_seconds)
            if is_foreign:
                warnings.append(warning("language", segment.start_seconds, segment.end_seconds))
            elif model.description.drifts and is_garbled(part, tokens):
                warnings.append(warning("unsure", segment.start_seconds, segment.end_seconds))
        return Heard(segments, warnings)

    def _boost(self, tokens: Tokens, phrases: Phrases) -> Tokens:
        model = self.route.finals
        frames = tokens.frames or tokens
        choices = model.booster.choose(frames.ids, frames.scores, phrases)[:, None]
        order = np.argsort(np.arange(frames.ids.shape[1]) != choices, axis=1, kind="stable")
        ids = np.take_along_axis(frames.ids, order, 1)
        scores = np.take_along_axis(frames.scores, order, 1)
        return model.collapse(replace(frames, ids=ids, scores=scores))
