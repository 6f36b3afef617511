"""Reads a multipart form with one file."""

import re
import warnings
from collections import defaultdict
from typing import Any, cast

from aiohttp import (
    BadContentDispositionHeader,
    BadContentDispositionParam,
    BodyPartReader,
    MultipartReader,
    StreamReader,
    web,
)
from aiohttp.http import HttpProcessingError

from paraserve.api.call import Call
from paraserve.api.http.calls import accept_body
from paraserve.errors import InvalidRequestError, check_size, quoted
from paraserve.recognition.recording.upload import Upload

_PART_BYTES = 1 << 20
_MAX_FIELD_BYTES = 2 << 20
_MAX_FIELDS = 1000
_MAX_LINES = 6000
_PARAMETER = re.compile(r';\s*(?P<key>[^\s;=]+)\s*=\s*(?P<value>"(?:[^"\\]|\\.)*"|[^;]*)')

# aiohttp would quote each header that it cannot parse in the log, with its file's name.
for _category in (BadContentDispositionHeader, BadContentDispositionParam):
    warnings.filterwarnings("ignore", category=_category)


async def read_form(request: web.Request, call: Call, upload: Upload) -> dict[str, list[str]]:
    """The file goes to `upload`. The other fields may come before or after it."""
    if request.content_type != "multipart/form-data":
        raise InvalidRequestError("Send a multipart form, as in curl -F file=@talk.mp3.")
    upload.expect((request.content_length or 0) - _MAX_FIELD_BYTES)
    await accept_body(request)
    fields: dict[str, list[str]] = defaultdict(list)
    files = size = count = 0
    try:
        parts = MultipartReader(request.headers, cast(StreamReader, _FewLines(request.content)))
        while part := await call.lease.read(parts.next()):
            count += 1
            check_size("fields in a form", count, _MAX_FIELDS)
            if not isinstance(part, BodyPartReader):
                raise InvalidRequestError("The form cannot be read: it has nested parts.")
            name = _name_of(part)
            value = bytearray()
            while not part.at_eof():
                data = await call.lease.read(part.read_chunk(_PART_BYTES))
                if name == "file":
                    await upload.write(data)
                else:
                    size += len(data)
                    check_size("bytes of text fields", size, _MAX_FIELD_BYTES)
                    call.hold_message(4 * size)  # As text, a byte may take four.
                    value += data
            if name == "file":
                files += 1
            else:
                fields[name.removesuffix("[]")].append(_as_text(name, value))
    except (ValueError, AssertionError, HttpProcessingError) as error:  # All three are aiohttp's.
        raise InvalidRequestError(f"The form cannot be read: {quoted(str(error))}") from None
    if files != 1:
        raise InvalidRequestError("The form needs one field named file.")
    return fields


def _name_of(part: BodyPartReader) -> str:
    """aiohttp's `name` is lost if a file's name has two semicolons."""
    for parameter in _PARAMETER.finditer(part.headers.get("Content-Disposition", "")):
        if parameter["key"].lower() == "name":
            return parameter["value"].strip().strip('"')
    return ""


def _as_text(name: str, value: bytearray) -> str:
    try:
        return value.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequestError(
            f"The form's field {quoted(name)} is not UTF-8 text. Audio goes in the one named file."
        ) from None


class _FewLines:
    """aiohttp would read any amount of text before the first part, and never pause."""

    def __init__(self, content: StreamReader) -> None:
        self._content = content
        self._lines = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    async def readline(self, **settings: Any) -> bytes:
        self._lines += 1
        check_size("lines outside a form's fields", self._lines, _MAX_LINES)
        return await self._content.readline(**settings)
