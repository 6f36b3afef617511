"""Reads a model's tokens, in the order of their ids, from each format that they come in."""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from paraserve.errors import SetupError
from paraserve.models.store.side_files import ConfigFile, read_json, reading
from paraserve.text.words import WORD_START

SENTENCE_PIECES = "chn_jpn_yue_eng_ko_spectok.bpe.model"
_MAX_FOREIGN_SHARE = 0.02
_QUOTED = re.compile(r"""'([^']|'')+'|"[^"\\]+\"""")


def read_vocabulary(path: Path) -> list[str]:
    if path.name == SENTENCE_PIECES:
        return _from_sentence_pieces(path)
    with reading(path) as text:
        tokens = _PARSERS[path.name](text)
    # transformers keeps the tokens that it adds to a vocab.json beside that.
    added = path.with_name("added_tokens.json")
    if path.name == "vocab.json" and added.exists():
        ids = read_json(added)
        tokens += sorted((each for each in ids if ids[each] >= len(tokens)), key=ids.__getitem__)
    return tokens


def vocabulary_in_config(config: ConfigFile) -> list[str]:
    """Older FunASR models have no file of tokens."""
    tokens = config.settings.get("token_list")
    if not isinstance(tokens, list):
        raise SetupError(
            f"{config.path} lists no tokens, so the model needs tokens.txt or tokens.json."
        )
    return [str(token) for token in tokens]


def guess_languages(vocabulary: Sequence[str]) -> list[str]:
    """Mandarin and English, commonest first. Empty if there are letters that neither has."""
    letters = [each for token in vocabulary if (each := token.lstrip(WORD_START)[:1]).isalpha()]
    counts = {
        "zh": sum(unicodedata.name(letter, "").startswith("CJK") for letter in letters),
        "en": sum(map(str.isascii, letters)),
    }
    if sum(counts.values()) < (1 - _MAX_FOREIGN_SHARE) * len(letters):
        return []
    return sorted(filter(counts.get, counts), key=counts.__getitem__, reverse=True)


def _from_sentence_pieces(path: Path) -> list[str]:
    """It is a protobuf message. Field 1 has the pieces, and field 1 of each its text."""

    def first_fields(message: bytes) -> list[bytes]:
        fields: Any = UnknownFieldSet(Empty.FromString(message))
        return [field.data for field in fields if field.field_number == 1]

    try:
        return [first_fields(piece)[0].decode() for piece in first_fields(path.read_bytes())]
    except DecodeError as error:
        raise SetupError(f"{path} is not whole; download it again.") from error


def _from_lines(text: str) -> list[str]:
    """Lines are `token id`, where a lone id is the space; older files hold bare tokens."""
    lines = (line.strip(" \t") for line in text.split("\n"))
    fields = [re.split(r"[ \t]+", line) for line in lines if line]
    if all(len(each) == 1 for each in fields):
        return [_unquoted(token) for (token,) in fields]
    tokens = {int(index): _unquoted(" ".join(token) or " ") for *token, index in fields}
    return _in_order(tokens, len(fields))


def _unquoted(token: str) -> str:
    """Lists that were cut out of a YAML file keep its quotes, as in `'on'` and `"<unk>"`."""
    return str(yaml.load(token, yaml.BaseLoader)) if _QUOTED.fullmatch(token) else token


def _from_list(text: str) -> list[str]:
    return [str(token) for token in json.loads(text)]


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
    "vocab.json": _from_ids,
    "tokenizer.json": _from_tokenizer,
}
