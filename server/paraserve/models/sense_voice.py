"""SenseVoice-Small: a SAN-M encoder with CTC, prompted with a language and a number style."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from paraserve.messages import ctc
from paraserve.messages.arrays import Floats, Ints
from paraserve.messages.description import ModelDescription
from paraserve.messages.jobs import Labels, Tokens, Utterance
from paraserve.models.candidates import add_candidates, candidates_of, split_candidates
from paraserve.models.family import Family, Rebuilt
from paraserve.models.features import (
    FrontEnd,
    add_features,
    add_positions,
    feature_feeds,
    feature_session,
    positions_of,
)
from paraserve.models.published import Published
from paraserve.models.sanm import Encoder
from paraserve.runtime import padding
from paraserve.runtime.device import cpu
from paraserve.runtime.layers import Linear, Network
from paraserve.runtime.session import Session
from paraserve.text.languages import LATIN, scripts_of
from paraserve.text.words import is_spoken

# Rows of the prompt's embedding table.
_LANGUAGES = {"zh": 3, "en": 4, "yue": 7, "ja": 11, "ko": 12}
_ANY_LANGUAGE, _EMOTION, _EVENT, _WRITTEN, _SPOKEN = 0, 1, 2, 14, 15
_PROMPT_FRAMES = 4
_BLANK = 0
_SCRIPTS = {"ja": re.compile("[\u3040-\u30ff]"), "ko": re.compile("[\u1100-\u11ff\uac00-\ud7af]")}
# As Unicode names them.
_OWN_SCRIPTS = {"zh": {"CJK"}, "yue": {"CJK"}, "ja": {"HIRAGANA", "KATAKANA"}, "ko": {"HANGUL"}}
_UNKNOWN_LABELS = {"emo_unknown", "event_unk", "nospeech"}

Scorer = Callable[[Sequence[Floats], Ints], list[tuple[Ints, Floats]]]
"""Takes clips and their prompts; gives each one's candidates, the prompt's frames first."""


class SenseVoice:
    def __init__(
        self, score: Scorer, description: ModelDescription, vocabulary: Sequence[str]
    ) -> None:
        self.description = description
        self._score = score
        self._vocabulary = vocabulary
        self._in_script = {
            language: np.array([bool(script.search(token)) for token in vocabulary])
            for language, script in _SCRIPTS.items()
        }

    @classmethod
    def rebuilt(cls, parts: Rebuilt) -> Self:
        frame_rate = parts.description.frame_rate

        def score(clips: Sequence[Floats], prompts: Ints) -> list[tuple[Ints, Floats]]:
            frames = padding.bucket(frame_rate.count_frames(max(map(len, clips))), parts.device)
            feeds, lengths = feature_feeds(frame_rate, clips, frames, parts.device)
            frames, lengths = frames + _PROMPT_FRAMES, lengths + _PROMPT_FRAMES
            feeds |= padding.describe_rows("frames", lengths, frames)
            feeds |= {"positions": positions_of(feeds["frames_mask"]), "prompts": prompts}
            return split_candidates(parts.sessions["encoder"].run(feeds)[0], lengths)

        return cls(score, parts.description, parts.description.vocabulary)

    def run(self, batch: Sequence[Utterance]) -> list[Tokens]:
        return ctc.as_asked(
            batch, self._frames(batch), _BLANK, self.description.frame_rate.frame_seconds
        )

    def _frames(self, batch: Sequence[Utterance]) -> list[Tokens]:
        told = [each.languages[0] if len(each.languages) == 1 else "" for each in batch]
        decoded = self._decode(batch, told)
        corrected = [
            language or self._correction(each, ids[0])
            for each, language, (ids, _) in zip(batch, told, decoded, strict=True)
        ]
        # A prompt leans on the tags too, so they come from before any correction.
        labels = [
            self._labels(ids[:, 0], told=bool(language))
            for language, (ids, _) in zip(told, decoded, strict=True)
        ]
        if corrected != told:
            # The whole batch runs again, so that no item's shapes depend on its neighbours' speech.
            decoded = self._decode(batch, corrected)
        return [
            self._tokens(each, found, *candidates)
            for each, found, candidates in zip(batch, labels, decoded, strict=True)
        ]

    def _decode(
        self, batch: Sequence[Utterance], languages: list[str]
    ) -> list[tuple[Ints, Floats]]:
        prompts = [
            (
                _LANGUAGES.get(language, _ANY_LANGUAGE),
                _EMOTION,
                _EVENT,
                _WRITTEN if each.written_numbers else _SPOKEN,
            )
            for each, language in zip(batch, languages, strict=True)
        ]
        return self._score([each.samples for each in batch], np.array(prompts))

    def _correction(self, utterance: Utterance, language_ids: Ints) -> str:
        """The likeliest allowed language, if the model chose one that is not allowed."""
        guesses, allowed = [self._label(index) for index in language_ids], utterance.languages
        if not allowed or guesses[0] in allowed:
            return ""
        return next((guess for guess in guesses if guess in allowed), allowed[0])

    def _tokens(self, utterance: Utterance, labels: Labels, ids: Ints, scores: Floats) -> Tokens:
        ids, scores = ids[_PROMPT_FRAMES:], scores[_PROMPT_FRAMES:]
        # A prompt only leans towards a language, so scripts that are not allowed are struck out.
        struck = np.zeros(ids.shape, np.bool_)
        for name, in_script in self._in_script.items():
            if utterance.languages and name not in utterance.languages:
                struck |= in_script[ids]
        order = struck.argsort(axis=1, kind="stable")
        ids = np.take_along_axis(np.where(struck, _BLANK, ids), order, axis=1)
        scores = np.take_along_axis(scores, order, axis=1)
        return Tokens(ids, scores, np.empty(0), labels=labels)

    def _labels(self, best: Ints, *, told: bool) -> Labels:
        labels = Labels(*map(self._label, best[:3]))
        if not told:
            return labels
        # The language's tag may only repeat the prompt, so the text's script has to bear it out.
        tokens = (self._vocabulary[each] for each in best[_PROMPT_FRAMES:])
        scripts = scripts_of("".join(filter(is_spoken, tokens)))
        if scripts == {LATIN}:
            return replace(labels, language="en")
        is_borne_out = not scripts.isdisjoint(_OWN_SCRIPTS.get(labels.language, ()))
        return labels if is_borne_out else replace(labels, language="")

    def _label(self, token_id: int) -> str:
        tag = re.fullmatch(r"<\|(.+)\|>", self._vocabulary[token_id])
        return tag[1].lower() if tag and tag[1].lower() not in _UNKNOWN_LABELS else ""


@dataclass(frozen=True)
class _Parts:
    prompts: Floats
    encoders: tuple[Encoder, Encoder]
    output: Linear


class SenseVoiceSource:
    def __init__(self, published: Published) -> None:
        self._published, self._front_end = published, published.front_end
        self._vocabulary = published.folder.vocabulary

    def original(self, *, dequantised: bool) -> SenseVoice | None:
        if not (exports := self._published.exports):
            return None
        score = _original_scorer(exports[0].runnable(dequantised=dequantised), self._front_end)
        return SenseVoice(score, replace(self.description(), word_times=False), self._vocabulary)

    def description(self) -> ModelDescription:
        return ModelDescription(
            self._front_end.frame_rate,
            languages=list(_LANGUAGES),
            writes_text=True,
            ctc_blank=_BLANK,
        )

    def vocabulary_size(self) -> int:
        return int(self._parts.output.weight.shape[1])

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        net, parts = new_network(), self._parts
        first, second = parts.encoders
        prompts = net.input("prompts", np.int64, "batch", _PROMPT_FRAMES)
        (prompt_frames,) = net.ops("Gather", [parts.prompts, prompts], [np.float32])
        x = net.op("Concat", prompt_frames, add_features(net, self._front_end), axis=1)
        x = add_positions(net, x, self._front_end.width, first.width)
        frames = net.rows_input("frames")
        add_candidates(
            net, net.linear(second.add(net, first.add(net, x, frames), frames), parts.output)
        )
        yield "encoder", net

    @cached_property
    def _parts(self) -> _Parts:
        weights = self._published.weights
        encoders = Encoder.read(weights), Encoder.read(weights, ("tp_encoders",), "tp_norm")
        return _Parts(weights["embed.weight"], encoders, weights.linear("ctc.ctc_lo"))


def _original_scorer(graph: Path | bytes, front_end: FrontEnd) -> Scorer:
    session, features = Session(graph, cpu()), feature_session(front_end)
    frame_rate = front_end.frame_rate

    def score_one(clip: Floats, prompt: Ints) -> tuple[Ints, Floats]:
        feeds, lengths = feature_feeds(frame_rate, [clip], frame_rate.count_frames(len(clip)))
        numbers = (each.astype(np.int32) for each in (lengths, prompt[:1], prompt[3:]))
        logits, *_ = session.run_in_order(features.run(feeds)[0]["features"], *numbers)
        return candidates_of(logits[0])

    return lambda clips, prompts: list(map(score_one, clips, prompts))


FAMILY = Family("sense-voice", ["SenseVoiceSmall"], SenseVoiceSource, SenseVoice.rebuilt)
