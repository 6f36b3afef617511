"""Reads a model's tokens, in the order of their ids, from each format that they come in."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from paraserve.models.store.side_files import parse_config, reading
from paraserve.text.words import WORD_START


def read_vocabulary(path: Path) -> list[str]:
    with reading(path) as text:
        return _PARSERS[path.name](text)


def guess_languages(vocabulary: Sequence[str]) -> list[str]:
    """For a model that is not in the catalogue: the scripts in it, commonest first."""
    initials = [token.lstrip(WORD_START)[:1] for token in vocabulary]
    counts = {
        "zh": sum("\u4e00" <= initial <= "\u9fff" for initial in initials),
        "en": sum(initial.isascii() and initial.isalpha() for initial in initials),
    }
    return sorted(filter(counts.get, counts), key=counts.__getitem__, reverse=True)


def _from_lines(text: str) -> list[str]:
    """Lines are `token id`, where a lone id is the space; older files hold bare tokens."""
    lines = (line.strip(" \t") for line in text.split("\n"))
    fields = [re.split(r"[ \t]+", line) for line in lines if line]
    if all(len(each) == 1 for each in fields):
        return [token for (token,) in fields]
    tokens = {int(index): " ".join(token) or " " for *token, index in fields}
    return _in_order(tokens, len(fields))


def _from_list(text: str) -> list[str]:
    return [str(token) for token in json.loads(text)]


def _from_config(text: str) -> list[str]:
    if not isinstance(tokens := parse_config(text).get("token_list"), list):
        raise ValueError("it lists no tokens, so the model needs tokens.txt or tokens.json")
    return [str(token) for token in tokens]


def _from_ids(text: str) -> list[str]:
    ids = dict(json.loads(text))
    return [WORD_START if token == "|" else token for token in sorted(ids, key=ids.__getitem__)]


def _from_tokenizer(text: str) -> list[str]:
    """BPE maps tokens to ids, and Unigram lists them with their scores."""
    tokenizer = json.loads(text)
    pieces = tokenizer["model"]["vocab"]
    if isinstance(pieces, list):
        pieces = {token: index for index, (token, _) in enumerate(pieces)}
    tokens = {index: token for token, index in pieces.items()}
    tokens |= {added["id"]: added["content"] for added in tokenizer["added_tokens"]}
    return _in_order(tokens, len(tokens))


def _in_order(tokens: Mapping[int, str], count: int) -> list[str]:
    if missing := set(range(count)) - tokens.keys():
        raise ValueError(f"no token has the id {min(missing)}")
    return [tokens[index] for index in range(count)]


_PARSERS: dict[str, Callable[[str], list[str]]] = {
    "tokens.txt": _from_lines,
    "tokens.json": _from_list,
    "config.yaml": _from_config,
    "vocab.json": _from_ids,
    "tokenizer.json": _from_tokenizer,
}
