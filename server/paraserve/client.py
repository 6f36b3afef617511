"""The Python client, blocking (`Client`) and asyncio (`AsyncClient`)."""

import asyncio
import io
import os
import re
import threading
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
)
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import IO, Any, Self, TypeVar

import grpc

from paraserve import errors
from paraserve.errors import ParaserveError
from paraserve.types import (
    AudioWarning,
    Config,
    Credentials,
    Encoding,
    Finalise,
    Hotword,
    LiveOptions,
    ModelInfo,
    Packet,
    Progress,
    RawFormat,
    Reconfigure,
    Segment,
    Transcript,
    Update,
    Word,
)
from paraserve.v1 import convert
from paraserve.v1 import speech_pb2 as pb
from paraserve.v1.speech_pb2_grpc import SpeechStub

__all__ = [
    "AsyncClient",
    "AudioWarning",
    "Client",
    "Config",
    "Credentials",
    "Encoding",
    "Finalise",
    "Hotword",
    "LiveOptions",
    "ModelInfo",
    "ParaserveError",
    "Progress",
    "RawFormat",
    "Reconfigure",
    "Segment",
    "Transcript",
    "Update",
    "Word",
]

Audio = bytes | str | os.PathLike[str] | IO[bytes]
"""A file's contents, its path, or the open file."""

_T = TypeVar("_T")

DEFAULT_ADDRESS = "127.0.0.1:50051"
_PART_BYTES = 2 << 20
_STATUS_SECONDS = 1
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Each client gets a connection of its own, which a proxy can send to another server.
    ("grpc.use_local_subchannel_pool", 1),
)
_LOOPBACK = re.compile(
    r"(\w+:/*)?(localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1?\])(:\d+)?", re.IGNORECASE
)
_ERRORS = {error.status: error for error in ParaserveError.__subclasses__()}


class Client:
    def __init__(
        self, address: str = DEFAULT_ADDRESS, credentials: Credentials = Credentials()
    ) -> None:
        self._address = address
        self._metadata = _metadata(credentials)
        self._channel: grpc.Channel = _connect(grpc, address, credentials)
        self._stub = SpeechStub(self._channel)

    def recognize(
        self, audio: Audio, config: Config = Config(), *, timeout: float | None = None
    ) -> Transcript:
        """Transcribes a recording of any size. `timeout` is in seconds."""
        with _opened(audio) as file, _translated(self._address) as source_errors:
            first = _first_part(file, config)
            if len(first.audio) < _PART_BYTES:
                return convert.read_transcript(
                    self._stub.Recognize(first, timeout=timeout, metadata=self._metadata)
                )
            parts = _watched(_parts(first, file), source_errors)
            return convert.read_transcript(
                self._stub.UploadAndRecognize(parts, timeout=timeout, metadata=self._metadata)
            )

    def recognize_with_progress(
        self, audio: Audio, config: Config = Config(), *, timeout: float | None = None
    ) -> Generator[Progress]:
        """Gives segments as they are ready. The last result has the transcript."""
        segments: list[Segment] = []
        with _opened(audio) as file, _translated(self._address) as source_errors:
            parts = _watched(_parts(_first_part(file, config), file), source_errors)
            call = self._stub.RecognizeWithProgress(parts, timeout=timeout, metadata=self._metadata)
            try:
                yield from (convert.read_progress(each, segments) for each in call)
            finally:
                call.cancel()

    def stream(
        self,
        packets: Iterable[Packet],
        config: Config = Config(),
        options: LiveOptions = LiveOptions(),
    ) -> Generator[Update]:
        """Transcribes live audio. `packets` is read on another thread."""

        def requests() -> Iterator[pb.StreamingRecognizeRequest]:
            yield _opening(config, options)
            yield from map(convert.write_packet, packets)

        with _translated(self._address) as source_errors:
            call = self._stub.StreamingRecognize(
                _watched(requests(), source_errors), metadata=self._metadata
            )
            try:
                yield from map(convert.read_update, call)
            finally:
                call.cancel()

    def models(self) -> list[ModelInfo]:
        with _translated(self._address):
            return convert.read_models(
                self._stub.ListModels(pb.ListModelsRequest(), metadata=self._metadata)
            )

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """`Client`'s methods as coroutines."""

    def __init__(
        self, address: str = DEFAULT_ADDRESS, credentials: Credentials = Credentials()
    ) -> None:
        self._address = address
        self._metadata = _metadata(credentials)
        self._channel: grpc.aio.Channel = _connect(grpc.aio, address, credentials)
        self._stub = SpeechStub(self._channel)

    async def recognize(
        self, audio: Audio, config: Config = Config(), *, timeout: float | None = None
    ) -> Transcript:
        with _opened(audio) as file, _translated(self._address) as source_errors:
            if isinstance(audio, bytes):
                first = _first_part(file, config)
            else:
                first = await asyncio.to_thread(_first_part, file, config)
            if len(first.audio) < _PART_BYTES:
                return convert.read_transcript(
                    await self._stub.Recognize(first, timeout=timeout, metadata=self._metadata)
                )
            parts = _watched_async(in_thread(_parts(first, file)), source_errors)
            call = self._stub.UploadAndRecognize(parts, timeout=timeout, metadata=self._metadata)
            async with _with_true_status(call):
                return convert.read_transcript(await call)

    async def recognize_with_progress(
        self, audio: Audio, config: Config = Config(), *, timeout: float | None = None
    ) -> AsyncGenerator[Progress]:
        segments: list[Segment] = []
        with _opened(audio) as file, _translated(self._address) as source_errors:
            first = await asyncio.to_thread(_first_part, file, config)
            parts = _watched_async(in_thread(_parts(first, file)), source_errors)
            call = self._stub.RecognizeWithProgress(parts, timeout=timeout, metadata=self._metadata)
            async with _with_true_status(call):
                async for message in call:
                    yield convert.read_progress(message, segments)

    async def stream(
        self,
        packets: AsyncIterable[Packet],
        config: Config = Config(),
        options: LiveOptions = LiveOptions(),
    ) -> AsyncGenerator[Update]:
        async def requests() -> AsyncIterator[pb.StreamingRecognizeRequest]:
            yield _opening(config, options)
            async for packet in packets:
                yield convert.write_packet(packet)

        with _translated(self._address) as source_errors:
            call = self._stub.StreamingRecognize(
                _watched_async(requests(), source_errors), metadata=self._metadata
            )
            async with _with_true_status(call):
                async for response in call:
                    yield convert.read_update(response)

    async def models(self) -> list[ModelInfo]:
        with _translated(self._address):
            return convert.read_models(
                await self._stub.ListModels(pb.ListModelsRequest(), metadata=self._metadata)
            )

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def in_thread(items: Iterator[_T]) -> AsyncIterator[_T]:
    """Reads on daemon threads, so that a read from a silent pipe cannot hold up the exit."""

    def read(result: Future[list[_T]]) -> None:
        if result.set_running_or_notify_cancel():
            try:
                with _as_ordinary_error():
                    item = next(items)
                result.set_result([item])
            except StopIteration:
                result.set_result([])
            except Exception as error:
                result.set_exception(error)

    while True:
        result: Future[list[_T]] = Future()
        threading.Thread(target=read, args=(result,), daemon=True).start()
        found = await asyncio.wrap_future(result)
        if not found:
            return
        yield found[0]


@contextmanager
def _as_ordinary_error() -> Iterator[None]:
    """`SystemExit` and its like would end a reading thread unseen, and leave the call waiting."""
    try:
        yield
    except (Exception, GeneratorExit):
        raise
    except BaseException as error:
        raise RuntimeError(f"The source of the audio raised {error!r}.") from error


def _connect(flavour: ModuleType, address: str, credentials: Credentials) -> Any:
    files = credentials.ca, credentials.key, credentials.cert
    # A proxy would take a loopback address for its own.
    options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", not _LOOPBACK.fullmatch(address))]
    if not (credentials.tls or any(files)):
        return flavour.insecure_channel(address, options)
    if bool(credentials.cert) != bool(credentials.key):
        raise errors.SetupError("A client certificate and its key go together.")
    tls = grpc.ssl_channel_credentials(
        *(Path(each).read_bytes() if each else None for each in files)
    )
    return flavour.secure_channel(address, tls, options)


def _metadata(credentials: Credentials) -> tuple[tuple[str, str], ...]:
    key = credentials.api_key.strip()
    if not (key.isascii() and key.isprintable()):
        raise errors.SetupError("An API key is one line of ASCII.")
    return (("authorization", f"Bearer {key}"),) if key else ()


@contextmanager
def _opened(audio: Audio) -> Iterator[IO[bytes]]:
    if isinstance(audio, str | os.PathLike):
        with open(audio, "rb") as file:
            yield file
    else:
        yield io.BytesIO(audio) if isinstance(audio, bytes) else audio


def _first_part(file: IO[bytes], config: Config) -> pb.RecognizeRequest:
    """A short part means that the file has ended, so short reads from a pipe are repeated."""
    audio = bytearray()
    while len(audio) < _PART_BYTES and (more := file.read(_PART_BYTES - len(audio))):
        audio += more
    return pb.RecognizeRequest(config=convert.write_config(config), audio=bytes(audio))


def _parts(first: pb.RecognizeRequest, file: IO[bytes]) -> Iterator[pb.RecognizeRequest]:
    yield first
    while part := file.read(_PART_BYTES):
        yield pb.RecognizeRequest(audio=part)


def _opening(config: Config, options: LiveOptions) -> pb.StreamingRecognizeRequest:
    return pb.StreamingRecognizeRequest(config=convert.write_streaming_config(config, options))


@contextmanager
def _translated(address: str) -> Iterator[list[Exception]]:
    """Turns statuses into exceptions. The list is for the audio source's own, which gRPC hides."""
    source_errors: list[Exception] = []
    try:
        yield source_errors
    except (grpc.RpcError, asyncio.CancelledError) as failure:
        if source_errors:
            raise source_errors[0] from None
        if isinstance(failure, asyncio.CancelledError):
            raise
        status, details = failure.code().name, failure.details()
        error = _ERRORS.get(status, ParaserveError)(details)
        trailers: Any = failure.trailing_metadata() or ()
        request_id = dict(tuple(trailers)).get("x-request-id", "")
        if isinstance(error, errors.UnavailableError) and not request_id:
            error = errors.UnavailableError(f"No server is ready at {address}: {details}")
        error.status, error.request_id = status, request_id
        raise error from None


@asynccontextmanager
async def _with_true_status(call: Any) -> AsyncIterator[None]:
    """Raises the server's status in place of the INTERNAL that grpc.aio sets for a failed write.

    A write fails if the server has just refused the call. The two statuses come in either order.
    """
    from_server: asyncio.Future[grpc.aio.AioRpcError] = asyncio.Future()

    def note_status(_: object) -> None:
        code, trailers = _at_once(call.code()), _at_once(call.trailing_metadata())
        if (trailers or code != grpc.StatusCode.INTERNAL) and not from_server.done():
            details = _at_once(call.details())
            from_server.set_result(
                grpc.aio.AioRpcError(code, grpc.aio.Metadata(), trailers, details)
            )

    call.add_done_callback(note_status)
    try:
        yield
    except grpc.aio.AioRpcError as error:
        if error.code() == grpc.StatusCode.INTERNAL:
            await asyncio.wait([from_server], timeout=_STATUS_SECONDS)
            if from_server.done():
                raise from_server.result() from None
        raise
    finally:
        call.cancel()


def _at_once(answer: Coroutine[Any, Any, _T]) -> _T:
    """The result of a coroutine that has nothing to wait for, without an `await`."""
    try:
        answer.send(None)
    except StopIteration as end:
        result: _T = end.value
    return result


def _watched(requests: Iterator[_T], source_errors: list[Exception]) -> Iterator[_T]:
    try:
        with _as_ordinary_error():
            yield from requests
    except Exception as error:
        source_errors.append(error)
        raise


async def _watched_async(
    requests: AsyncIterator[_T], source_errors: list[Exception]
) -> AsyncIterator[_T]:
    try:
        async for request in requests:
            yield request
    except Exception as error:
        source_errors.append(error)
        raise
