"""OpenAI's Realtime protocol, for transcription sessions."""

import base64
import os
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from aiohttp import web

from paraserve.api import compat
from paraserve.api.call import Call, ClientGoneError
from paraserve.api.gate import Gate
from paraserve.api.http.calls import error_fields, http_call, read_body
from paraserve.api.http.websocket import Socket
from paraserve.api.openai import client_secrets
from paraserve.api.openai.client_secrets import SecretCall
from paraserve.api.openai.input_buffer import InputBuffer
from paraserve.api.openai.settings import Session, read_lifetime
from paraserve.api.openai.turns import Event, Turns
from paraserve.api.parsing import load_json
from paraserve.errors import (
    InvalidRequestError,
    ParaserveError,
    SetupError,
    UnknownModelError,
    quoted,
)
from paraserve.recognition.live.stream import BREAKS
from paraserve.recognition.recognizer import Recognizer
from paraserve.types import Config, Finalise, Hotword, Packet, Reconfigure

# The protocol allows 15 MiB of audio in one message.
_LONGEST_TEXT, _SECRET_REQUEST_BYTES = 21 << 20, 16 << 10
_CLIENTS_MISTAKES = InvalidRequestError, SetupError, UnknownModelError


async def create_client_secret(gate: Gate, request: web.Request) -> web.Response:
    with http_call(gate, "realtime.client_secrets", request) as (call, recognizer):
        body = await read_body(call, request, _SECRET_REQUEST_BYTES)
        if not isinstance(asked := load_json(body or b"{}", _SECRET_REQUEST_BYTES), dict):
            raise InvalidRequestError("The body must be a JSON object.")
        session, expires_at = Session().updated(asked), int(time.time()) + read_lifetime(asked)
        await _config(session, recognizer, call)
        fields = session.fields(call.id)
        value = client_secrets.issue(gate.keys, call.key, expires_at, fields)
        answer = {"value": value, "expires_at": expires_at, "session": fields}
        return web.json_response(answer, headers={"Cache-Control": "no-store"})


async def realtime_api(gate: Gate, request: web.Request) -> web.StreamResponse:
    socket = None
    try:
        with http_call(gate, "realtime", request, SecretCall) as (call, recognizer):
            assert isinstance(call, SecretCall)
            session = Session.for_model(request.query.get("model", "")).updated(
                {"session": call.session}
            )
            socket = Socket(call, "realtime", _LONGEST_TEXT)
            async with socket.open(request):
                await _Conversation(socket, call, recognizer, session).run()
    except ParaserveError as error:
        if not (socket and socket.response.prepared):
            raise
        await socket.fail(error, _with_id({"type": "error", "error": error_fields(error)}))
    assert socket
    return socket.response


class _Conversation:
    """One live stream, until the client changes what a stream cannot: then another."""

    def __init__(
        self, socket: Socket, call: Call, recognizer: Recognizer, session: Session
    ) -> None:
        self._socket, self._call, self._recognizer = socket, call, recognizer
        self._session, self._turns = session, Turns()
        self._buffer = InputBuffer()
        self._seconds = 0.0
        """The audio that has been given to live streams: the session's clock."""
        self._lost_events = False

    async def run(self) -> None:
        await self._send(
            {"type": "session.created", "session": self._session.fields(self._call.id)}
        )
        try:
            while True:
                first = await self._receive()
                if isinstance(first, Session):
                    self._session = first
                else:
                    await self._stream(first)
        except ClientGoneError:
            return  # The protocol has no other way to end.
        except BREAKS as error:
            # After any other error, or with a request unanswered, the turn may lack a sentence.
            is_whole = error is self._call.lease.ending and not self._turns.requests
            if is_whole and not self._lost_events:  # The client can no longer commit it.
                for event in self._turns.complete_open_turn(self._seconds):
                    await self._send(event)
            raise

    async def _stream(self, first: Packet) -> None:
        session, turns = self._session, self._turns
        turns.origin, turns.server_turns = self._seconds, session.server_turns
        config = await _config(session, self._recognizer, self._call)
        updates = self._recognizer.stream(self._packets(first), config, session.options)
        async with aclosing(updates):
            async for update in updates:
                for event in turns.events(update):
                    await self._send(event)

    async def _packets(self, first: Packet) -> AsyncIterator[Packet]:
        """Ends at a change of the session that takes a new stream."""
        message: Packet | Session = first
        while True:
            if isinstance(message, Session):
                old, new = self._session, message
                self._session = new
                if not new.streams_like(old):
                    return
                if (new.keywords, new.silence_ms) != (old.keywords, old.silence_ms):
                    yield Reconfigure([*map(Hotword, new.keywords)], new.silence_ms)
            else:
                if isinstance(message, bytes):
                    raw = self._session.raw
                    self._seconds += len(message) / raw.frame_bytes / raw.sample_rate
                yield message
            message = await self._receive()

    async def _receive(self) -> Packet | Session:
        """A bad message gets an error event, and the session goes on."""
        while (message := await self._socket.receive()) is not None:
            try:
                return await self._read(message)
            except _CLIENTS_MISTAKES as error:
                given = message.get("event_id") if isinstance(message, dict) else None
                event_id = given if isinstance(given, str) else None
                await self._send(
                    {"type": "error", "error": error_fields(error) | {"event_id": event_id}}
                )
        self._call.answered = True
        raise ClientGoneError

    async def _read(self, message: bytes | dict[str, Any]) -> Packet | Session:
        if isinstance(message, bytes):
            raise InvalidRequestError("Send audio as base64, in input_audio_buffer.append.")
        match message.get("type"):
            case "input_audio_buffer.append":
                return self._buffer.append(_decode(message.get("audio")), self._session.raw)
            case "input_audio_buffer.commit" | "input_audio_buffer.clear" as kind:
                request = kind.rpartition(".")[2]
                self._turns.requests.append(request)
                if request == "clear":  # After a commit, the same audio may go on.
                    self._buffer.clear()
                return Finalise()
            case "session.update":
                session = self._session.updated(message)
                await _config(session, self._recognizer, self._call)
                await self._send(
                    {"type": "session.updated", "session": session.fields(self._call.id)}
                )
                return session
            case kind:
                raise InvalidRequestError(f"A transcription session takes no {quoted(str(kind))}.")

    async def _send(self, event: Event) -> None:
        try:
            await self._socket.send(_with_id(event))
        except ParaserveError:  # The client has stopped reading.
            self._lost_events = True
            raise


async def _config(session: Session, recognizer: Recognizer, call: Call) -> Config:
    compat.note_unused(call, session.unused)
    languages = ",".join(session.languages)
    config, model = await compat.choose_model(recognizer, call, session.model, languages)
    config = compat.readable(config, model, recognizer, numbers=True)
    return replace(config, raw=session.raw, hotwords=[*map(Hotword, session.keywords)])


def _decode(audio: Any) -> bytes:
    try:
        return base64.b64decode(audio, validate=True)
    except (ValueError, TypeError):
        raise InvalidRequestError("audio must be a string of base64.") from None


def _with_id(event: Event) -> Event:
    return event | {"event_id": f"event_{os.urandom(12).hex()}"}
