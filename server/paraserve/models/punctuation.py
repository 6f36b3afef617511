"""CT-Transformer: a SAN-M encoder that says which mark follows each word."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from paraserve.errors import SetupError
from paraserve.messages.arrays import Array, Floats, Ints
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.messages.frames import LowFrameRate
from paraserve.messages.jobs import Sentence, Tokens
from paraserve.models.candidates import add_candidates, candidates_of, split_candidates
from paraserve.models.family import Family, Rebuilt
from paraserve.models.features import add_positions, positions_of
from paraserve.models.published import Published
from paraserve.models.sanm import Encoder
from paraserve.models.store.folder import JIEBA_WORDS
from paraserve.runtime import padding
from paraserve.runtime.device import cpu
from paraserve.runtime.layers import Linear, Network
from paraserve.runtime.session import Session
from paraserve.text.punctuation import PUNCTUATION

_TRAITS = ModelDescription(LowFrameRate(), kind=ModelKind.PUNCTUATION, word_times=False)
# Of FunASR's ct-punc.
_JIEBA_VOCABULARY_SIZE = 471_067

Scorer = Callable[[list[Ints]], list[tuple[Ints, Floats]]]


class Punctuator:
    def __init__(self, score: Scorer, vocabulary: Sequence[str]) -> None:
        self.description = _TRAITS
        self._score = score
        self._ids = {word: index for index, word in enumerate(vocabulary)}
        self._unknown = self._ids.get("<unk>", len(vocabulary) - 1)

    @classmethod
    def rebuilt(cls, parts: Rebuilt) -> Self:
        def score(sentences: list[Ints]) -> list[tuple[Ints, Floats]]:
            lengths = np.array([*map(len, sentences)])
            padded_tokens = padding.bucket(int(lengths.max()), parts.device)
            feeds: dict[str, Array] = padding.describe_rows("tokens", lengths, padded_tokens)
            feeds["words"] = np.zeros((len(sentences), padded_tokens), np.int64)
            feeds["words"][feeds["tokens_mask"][..., 0]] = np.concatenate(sentences)
            feeds["positions"] = positions_of(feeds["tokens_mask"])
            return split_candidates(parts.sessions["encoder"].run(feeds)[0], lengths)

        return cls(score, parts.description.vocabulary)

    def run(self, batch: Sequence[Sentence]) -> list[Tokens]:
        known, unknown = self._ids, self._unknown
        ids = [
            np.array([known.get(word.lower(), unknown) for word in each.words]) for each in batch
        ]
        return [Tokens(*candidates, np.empty(0)) for candidates in self._score(ids)]


class PunctuationSource:
    def __init__(self, published: Published) -> None:
        self._published = published
        self._vocabulary = published.folder.vocabulary
        if _takes_jieba_words(published):
            raise SetupError(
                f"{published.folder.name} takes whole Mandarin words from jieba; only punctuation"
                " models that take characters work, such as punct-zh-en."
            )

    def original(self, *, dequantised: bool) -> Punctuator | None:
        if not (exports := self._published.exports):
            return None
        session = Session(exports[0].runnable(dequantised=dequantised), cpu())

        def score_one(ids: Ints) -> tuple[Ints, Floats]:
            (logits,) = session.run_in_order(
                ids[None].astype(np.int32), np.array([len(ids)], np.int32)
            )
            return candidates_of(logits[0])

        return Punctuator(lambda sentences: [*map(score_one, sentences)], self._vocabulary)

    def description(self) -> ModelDescription:
        return _TRAITS

    def vocabulary_size(self) -> int:
        return len(self._parts[0])

    def graphs(self, new_network: Callable[[], Network]) -> Iterator[tuple[str, Network]]:
        (table, encoder, output), net = self._parts, new_network()
        words = net.input("words", np.int64, "batch", "tokens")
        (embedded,) = net.ops("Gather", [table, words], [np.float32])
        x = add_positions(net, embedded, table.shape[1], encoder.width)
        add_candidates(net, net.linear(encoder.add(net, x, net.rows_input("tokens")), output))
        yield "encoder", net

    @cached_property
    def _parts(self) -> tuple[Floats, Encoder, Linear]:
        weights = self._published.weights
        output = weights.linear("decoder")
        if output.weight.shape[1] != len(PUNCTUATION):
            raise SetupError(
                f"This punctuation model has other marks than {' '.join(PUNCTUATION).strip()}."
            )
        return weights["embed.weight"], Encoder.read(weights), output


def _takes_jieba_words(published: Published) -> bool:
    """FunASR's runtimes tell by a file or a setting. A partial copy may have neither."""
    return (
        (published.folder.path / JIEBA_WORDS).exists()
        or str(published.config.get("seg_jieba")).lower() == "true"
        or len(published.folder.vocabulary) == _JIEBA_VOCABULARY_SIZE
    )


def dummy_words(vocabulary: Sequence[str], count: int, seed: int) -> list[str]:
    return [vocabulary[(seed * 104_729 + index) * 7919 % len(vocabulary)] for index in range(count)]


FAMILY = Family("ct-transformer", ["CTTransformer"], PunctuationSource, Punctuator.rebuilt)
