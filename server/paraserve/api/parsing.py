"""Bounds a message before it is parsed, which takes many times its size and holds the GIL."""

import json
from typing import Any

from paraserve.errors import InvalidRequestError, check_size

JSON_GROWTH = 12
"""How much more memory it takes as objects than as text."""
_AUDIO_TAG = 2 << 3 | 2
"""In all our gRPC requests, the audio is field 2."""
_MAX_FIELDS = 64
_LONGEST_NUMBER_BYTES = 10
# Protobuf's wire types, which are the last three bits of a tag.
_VARINT = 0
_BYTES = 2
_FIXED_SIZES = {1: 8, 5: 4}


def settings_bytes(message: bytes) -> int:
    """The size of a protobuf message without its audio."""
    position = audio = 0
    for _ in range(_MAX_FIELDS):
        if position >= len(message):
            break
        tag, position = _varint(message, position)
        wire_type = tag & 7
        if wire_type == _VARINT:
            _, position = _varint(message, position)
            size = 0
        elif wire_type == _BYTES:
            size, position = _varint(message, position)
        else:
            size = _FIXED_SIZES.get(wire_type, len(message))
        if tag == _AUDIO_TAG:
            audio += min(size, len(message) - position)
        position += size
    return len(message) - audio


def load_json(text: str | bytes, max_values: int) -> Any:
    marks: Any = ",[{" if isinstance(text, str) else b",[{"
    check_size("values in a JSON message", sum(map(text.count, marks)), max_values)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidRequestError("A message or a setting is not valid JSON.") from None


def _varint(message: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[position : position + _LONGEST_NUMBER_BYTES]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, position + index + 1
    return 0, len(message)
