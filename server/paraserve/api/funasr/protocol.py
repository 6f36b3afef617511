"""FunASR's WebSocket protocol. A connection carries any number of utterances, one after another."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from aiohttp import web

from paraserve.api import compat
from paraserve.api.call import Call, ClientGoneError
from paraserve.api.funasr.messages import Deltas, Settings, timed_text
from paraserve.api.gate import Gate
from paraserve.api.http.calls import CALL_ID, http_call
from paraserve.api.http.websocket import Socket
from paraserve.errors import ParaserveError
from paraserve.messages.description import ModelKind
from paraserve.recognition.recognizer import Recognizer
from paraserve.types import Config, LiveOptions, Update


async def funasr_api(gate: Gate, request: web.Request) -> web.StreamResponse:
    socket = None
    try:
        with http_call(gate, "funasr", request) as (call, recognizer):
            socket = Socket(call)
            async with socket.open(request):
                await _Conversation(socket, call, recognizer).run()
    except ParaserveError as error:
        if not (socket and socket.response.prepared):
            raise
        # It is not marked final, so that no client takes it for an empty transcript.
        fields = {"error": str(error), "status": error.status, "request_id": request[CALL_ID]}
        await socket.fail(error, {"mode": "error", "text": "", "is_final": False, **fields})
    assert socket
    return socket.response


@dataclass
class _Conversation:
    socket: Socket
    call: Call
    recognizer: Recognizer
    given: dict[str, Any] = field(default_factory=dict)

    async def run(self) -> None:
        just_ended = False
        while (message := await self.socket.receive()) is not None:
            if isinstance(message, dict):
                ends_utterance = self._take_settings(message)
                if not ends_utterance:
                    just_ended = False
                    continue
                if just_ended:
                    continue  # Clients repeat the end of an utterance as they close.
            self.call.answered = False
            settings = await self.call.lease.run_by_size(
                Settings.size(self.given), Settings.read, self.given
            )
            compat.note_unused(self.call, settings.unused)
            recognize = self._recording if settings.mode == "offline" else self._live
            last = await recognize(settings, self._audio(message))
            await self._reply(settings, last | {"is_final": True, "is_end": True})
            just_ended = self.call.answered = True

    def _take_settings(self, message: dict[str, Any]) -> bool:
        """Whether the message ends the utterance."""
        self.given |= Settings.known(message)
        return message.get("is_speaking") is False

    async def _audio(self, first: bytes | dict[str, Any]) -> AsyncIterator[bytes]:
        message: bytes | dict[str, Any] | None = first
        while message is not None:
            if isinstance(message, bytes):
                yield message
            elif self._take_settings(message):
                return
            message = await self.socket.receive()
        raise ClientGoneError("The client closed before the end of its audio.")

    async def _recording(self, settings: Settings, audio: AsyncIterator[bytes]) -> dict[str, Any]:
        config = await self._config(settings)
        with self.recognizer.upload() as upload:
            async for part in audio:
                await upload.write(part)
            transcript = await self.recognizer.recognize(upload, config)
        text = await self.call.render(transcript, lambda each: timed_text(each.text, each.segments))
        return {"mode": settings.final_label, **text, **compat.warning_fields(transcript.warnings)}

    async def _live(self, settings: Settings, audio: AsyncIterator[bytes]) -> dict[str, Any]:
        config = await self._config(settings)
        deltas = Deltas()
        interims = True
        one_pass = settings.mode == "online"
        if one_pass:
            # This mode cannot revise text, so one model must give both interims and finals.
            model = self.recognizer.route(config).interims.description
            config = Config(
                model.name, config.raw, languages=config.languages, hotwords=config.hotwords
            )
            interims = model.kind is ModelKind.STREAMING and not config.hotwords
        # The sentence that the end of the audio closes goes in the last message.
        last: dict[str, Any] = {}
        updates = self.recognizer.stream(audio, config, LiveOptions(interims))
        try:
            async with aclosing(updates):
                async for update in updates:
                    fields = _as_fields(update, deltas, one_pass=one_pass)
                    if update.ended_by == "end":
                        warnings = [*last.get("warnings", ()), *fields.get("warnings", ())]
                        last = (last or fields) | ({"warnings": warnings} if warnings else {})
                    elif fields:
                        await self._reply(settings, fields)
        except ParaserveError:
            if last:
                await self._reply(settings, last)
            raise
        return last or {"mode": settings.final_label, "text": ""}

    async def _config(self, settings: Settings) -> Config:
        config, model = await compat.choose_model(self.recognizer, self.call, "", settings.language)
        config = compat.readable(config, model, self.recognizer, numbers=settings.numbers)
        return replace(config, raw=settings.raw, hotwords=settings.hotwords)

    async def _reply(self, settings: Settings, fields: dict[str, Any]) -> None:
        await self.socket.send({"wav_name": settings.name, "is_final": False, **fields})


def _as_fields(update: Update, deltas: Deltas, *, one_pass: bool) -> dict[str, Any]:
    """Empty if it has nothing new."""
    segment, closes = update.segment, update.is_final or not update.segment.text
    warnings = compat.warning_fields(update.warnings)
    if closes and not one_pass:
        segments = [segment] if update.is_final and segment.text else []
        text = timed_text(deltas.replace(segment.text), segments)
        return {"mode": "2pass-offline", **text, **warnings}
    delta = deltas.extend(segment.text, closes=closes)
    return {"mode": "2pass-online", "text": delta, **warnings} if delta or warnings else {}
