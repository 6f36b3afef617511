"""OpenAI's transcription API."""

import json
import math
import re
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from aiohttp import web

from paraserve.api import compat
from paraserve.api.call import Call
from paraserve.api.gate import Gate
from paraserve.api.http.calls import answer, begin_answer, error_fields, http_call
from paraserve.api.http.forms import read_form
from paraserve.errors import IdleError, InvalidRequestError, ParaserveError, check_size
from paraserve.text import subtitles
from paraserve.text.hotword_lists import parse_hotwords
from paraserve.text.words import join
from paraserve.types import MAX_HOTWORDS, Hotword, Progress, Segment, Transcript

_FORMATS = {
    "json": "application/json",
    "verbose_json": "application/json",
    "text": "text/plain",
    "srt": "text/plain",
    "vtt": "text/vtt",
}
_LANGUAGES = dict(
    pair.split(":")
    for pair in """
    bg:bulgarian cs:czech da:danish de:german el:greek en:english es:spanish et:estonian fi:finnish
    fr:french hr:croatian hu:hungarian it:italian ja:japanese ko:korean lt:lithuanian lv:latvian
    mt:maltese nl:dutch pl:polish pt:portuguese ro:romanian ru:russian sk:slovak sl:slovenian
    sv:swedish uk:ukrainian yue:cantonese zh:chinese
    """.split()  # noqa: SIM905
)
# Commas separate hotwords, except for a decimal comma as in "Müller:1,5".
_BETWEEN_HOTWORDS = re.compile(r"(?!(?<=[:：]\d),\d\d? *(?:[,\r\n]|$))[,\r\n]+")
_dumps = partial(json.dumps, ensure_ascii=False)


class OpenAiApi:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def transcribe(self, request: web.Request) -> web.StreamResponse:
        with (
            http_call(self._gate, "openai.transcriptions", request) as (call, recognizer),
            recognizer.upload() as upload,
        ):
            lists = await read_form(request, call, upload)
            form = defaultdict(str, {name: values[-1] for name, values in lists.items()})
            kind = form["response_format"] or "json"
            if kind not in _FORMATS:
                raise InvalidRequestError(f"response_format must be one of {', '.join(_FORMATS)}.")
            compat.note_unused(
                call, filter(form.get, ("prompt", "temperature", "chunking_strategy"))
            )
            with_words = "word" in lists["timestamp_granularities"]
            config, model = await compat.choose_model(
                recognizer,
                call,
                form["model"],
                ",".join(filter(None, [form["language"], *lists["languages"]])),
            )
            config = replace(
                compat.readable(config, model, recognizer, numbers=True),
                word_times=with_words
                or kind in subtitles.WRITERS
                or (kind == "verbose_json" and model.word_times),
                hotwords=await call.lease.run_by_size(
                    sum(map(len, lists["hotwords"] + lists["keywords"])),
                    _read_hotwords,
                    lists["hotwords"],
                    lists["keywords"],
                ),
            )
            if form["stream"].lower() == "true":
                async with aclosing(recognizer.recognize_with_progress(upload, config)) as reports:
                    return await _send_events(call, request, reports)
            transcript = await recognizer.recognize(upload, config)
            response = web.StreamResponse(headers=compat.warning_headers(transcript.warnings))
            render = partial(_render, kind=kind, with_words=with_words)
            response.content_type = _FORMATS[kind]
            body = await call.render(transcript, render)
            return await answer(call, request, response, body.encode())


def _read_hotwords(fields: list[str], keywords: Sequence[str] = ()) -> tuple[Hotword, ...]:
    lines = _BETWEEN_HOTWORDS.split("\n".join(fields).strip(",\r\n"), maxsplit=MAX_HOTWORDS)
    check_size("hotwords", len(lines), MAX_HOTWORDS)
    return (*parse_hotwords(lines), *map(Hotword, filter(str.strip, keywords)))


def _render(transcript: Transcript, kind: str, *, with_words: bool) -> str:
    segments = transcript.segments
    if kind in subtitles.WRITERS:
        return subtitles.WRITERS[kind](segments)
    if kind == "text":
        return f"{transcript.text}\n"
    usage = {"type": "duration", "seconds": math.ceil(transcript.audio_seconds)}
    body: dict[str, Any] = {
        "text": transcript.text,
        "usage": usage,
        **compat.language_fields(segments),
        **compat.warning_fields(transcript.warnings),
    }
    if kind == "verbose_json":
        language = transcript.language or "unknown"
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


async def _send_events(
    call: Call, request: web.Request, reports: AsyncIterator[Progress]
) -> web.StreamResponse:
    """`segments`, `progress` and `warnings` are our own additions."""
    # The second header keeps nginx from holding events back.
    headers = {"Content-Type": "text/event-stream; charset=utf-8", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers)
    last_character = ""  # It decides whether the next delta starts with a space.

    async def send(kind: str, **fields: object) -> None:
        if not response.prepared:  # Until then, an error can still have its HTTP status.
            await begin_answer(request, response)
        await call.lease.write(
            response.write(f"data: {_dumps({'type': kind, **fields})}\n\n".encode())
        )

    try:
        async for progress in reports:
            transcript = progress.transcript
            call.note(transcript)
            if transcript:
                warnings = compat.warning_fields(transcript.warnings)
                languages = compat.language_fields(transcript.segments)
                await send("transcript.text.done", text=transcript.text, **languages, **warnings)
                continue
            text = join([last_character, *(each.text for each in progress.segments)])
            segments = [each.as_fields() for each in progress.segments]
            delta = text[len(last_character) :]
            last_character = text[-1:]
            await send(
                "transcript.text.delta", delta=delta, segments=segments, progress=progress.fraction
            )
    except ParaserveError as error:
        if response.prepared and not isinstance(error, IdleError):
            await send("error", error=error_fields(error))
        raise
    await call.lease.write(response.write_eof())
    call.answered = True
    return response
