"""OpenAI's transcription API."""

import asyncio
import json
import math
import zlib
from collections import defaultdict
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from paraserve.api import compat
from paraserve.api.gate import Call, Gate
from paraserve.api.http_calls import http_call
from paraserve.errors import InvalidRequestError
from paraserve.recognition.upload import Upload
from paraserve.text import subtitles
from paraserve.text.hotword_lists import parse_hotwords
from paraserve.types import Segment, Transcript

_FORMATS = {
    "json": "application/json",
    "verbose_json": "application/json",
    "text": "text/plain",
    "srt": "text/plain",
    "vtt": "text/vtt",
}
_PART_BYTES, _MOST_FIELD_BYTES, _MOST_FIELDS = 1 << 20, 2 << 20, 100
_LANGUAGES = dict(
    pair.split(":")
    for pair in """
    bg:bulgarian cs:czech da:danish de:german el:greek en:english es:spanish et:estonian fi:finnish
    fr:french hr:croatian hu:hungarian it:italian ja:japanese ko:korean lt:lithuanian lv:latvian
    mt:maltese nl:dutch pl:polish pt:portuguese ro:romanian ru:russian sk:slovak sl:slovenian
    sv:swedish uk:ukrainian yue:cantonese zh:chinese
    """.split()  # noqa: SIM905
)
_dumps = partial(json.dumps, ensure_ascii=False)


class OpenAiApi:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def models(self, request: web.Request) -> web.Response:
        with http_call(self._gate, "openai.models", request) as (_, recognizer):
            fixed = {"object": "model", "created": 0, "owned_by": "paraserve"}
            data = [{"id": model.name, **fixed} for model in await recognizer.models()]
            return web.json_response({"object": "list", "data": data})

    async def transcribe(self, request: web.Request) -> web.Response:
        with (
            http_call(self._gate, "openai.transcriptions", request) as (call, recognizer),
            recognizer.upload() as upload,
        ):
            lists = await _read_form(request, call, upload)
            form = defaultdict(str, {name: values[-1] for name, values in lists.items()})
            if (kind := form["response_format"] or "json") not in _FORMATS:
                raise InvalidRequestError(f"response_format must be one of {', '.join(_FORMATS)}.")
            compat.note_unused(
                call, filter(form.get, ("prompt", "temperature", "chunking_strategy"))
            )
            with_words = "word" in lists["timestamp_granularities"]
            config, model = await compat.choose_model(
                recognizer, call, form["model"], form["language"]
            )
            config = replace(
                compat.readable(config, model, recognizer, numbers=True),
                word_times=with_words
                or kind in subtitles.WRITERS
                or (kind == "verbose_json" and model.word_times),
                hotwords=parse_hotwords(
                    ",".join(lists["hotwords"]).replace(",", "\n").splitlines()
                ),
            )
            transcript = call.note(await recognizer.recognize(upload, config))
            if form["stream"].lower() == "true":
                return web.Response(text=_events(transcript), content_type="text/event-stream")
            # A model of many languages has no main one to assume.
            assumed = model.languages if 0 < len(model.languages) <= 2 else ["unknown"]
            language = (config.languages or assumed)[0]
            render = partial(_render, transcript, kind, language, with_words=with_words)
            body = await asyncio.to_thread(render) if config.word_times else render()
            return web.Response(
                text=body,
                content_type=_FORMATS[kind],
                headers=compat.warning_headers(transcript.warnings),
            )


async def _read_form(request: web.Request, call: Call, upload: Upload) -> dict[str, list[str]]:
    """The file goes to `upload`. The other fields may come before or after it."""
    if request.content_type != "multipart/form-data":
        raise InvalidRequestError("Send a multipart form, as in curl -F file=@talk.mp3.")
    fields: dict[str, list[str]] = defaultdict(list)
    files = size = count = 0
    try:
        parts = await request.multipart()
        while part := await call.read(parts.next()):
            if not isinstance(part, BodyPartReader) or (count := count + 1) > _MOST_FIELDS:
                raise ValueError("it has nested parts, or too many")
            value = b""
            while not part.at_eof():
                data = await call.read(part.read_chunk(_PART_BYTES))
                if part.name == "file":
                    await upload.write(data)
                elif (size := size + len(data)) > _MOST_FIELD_BYTES:
                    raise ValueError("its text fields are over 2 MiB")
                else:
                    value += data
            files += part.name == "file"
            fields[(part.name or "").removesuffix("[]")].append(value.decode("utf-8-sig"))
    except (ValueError, AssertionError, HttpProcessingError) as error:  # All three are aiohttp's.
        raise InvalidRequestError(f"The form cannot be read: {error}") from None
    if files != 1:
        raise InvalidRequestError("The form needs one field named file.")
    return fields


def _render(transcript: Transcript, kind: str, language: str, *, with_words: bool) -> str:
    segments = transcript.segments
    if kind in subtitles.WRITERS:
        return subtitles.WRITERS[kind](segments)
    if kind == "text":
        return f"{transcript.text}\n"
    usage = {"type": "duration", "seconds": math.ceil(transcript.audio_seconds)}
    body: dict[str, Any] = {
        "text": transcript.text,
        "usage": usage,
        **compat.warning_fields(transcript.warnings),
    }
    if kind == "verbose_json":
        language = next((each.language for each in segments if each.language), language)
        body |= {
            "task": "transcribe",
            "language": _LANGUAGES.get(language, language),
            "duration": transcript.audio_seconds,
            "segments": [_segment(number, each) for number, each in enumerate(segments)],
        }
    if kind == "verbose_json" and with_words:
        body["words"] = [
            {"word": word.text, "start": word.start_seconds, "end": word.end_seconds}
            for segment in segments
            for word in segment.words
        ]
    return _dumps(body)


def _segment(number: int, segment: Segment) -> dict[str, Any]:
    """Typed clients need Whisper's own fields too."""
    text = segment.text.encode()
    return {
        "id": number,
        "seek": 0,
        "start": segment.start_seconds,
        "end": segment.end_seconds,
        "text": segment.text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": fmean([math.log(max(w.confidence, 1e-3)) for w in segment.words] or [0]),
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": 0.0,
    }


def _events(transcript: Transcript) -> str:
    events = (
        {"type": "transcript.text.delta", "delta": transcript.text},
        {
            "type": "transcript.text.done",
            "text": transcript.text,
            **compat.warning_fields(transcript.warnings),
        },
    )
    return "".join(f"data: {_dumps(event)}\n\n" for event in events)
