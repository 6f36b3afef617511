"""The `paraserve.v1.Speech` service."""

import asyncio
import logging
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc

from paraserve import wire
from paraserve.config import Finalise
from paraserve.errors import InvalidRequestError, OverloadedError, ParaserveError, UnavailableError
from paraserve.metrics import Metrics
from paraserve.recognition.recognizer import Recognizer
from paraserve.v1 import speech_pb2 as pb
from paraserve.v1 import speech_pb2_grpc

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

# A day of CD-quality WAV.
_LARGEST_UPLOAD_BYTES = 16 << 30
_UPLOAD_BYTES_IN_MEMORY = 4 << 20


class SpeechDoor(speech_pb2_grpc.SpeechServicer):
    def __init__(self, metrics: Metrics) -> None:
        self.recognizer: Recognizer | None = None
        """None until the models are loaded."""
        self._metrics = metrics

    async def Recognize(
        self, request: pb.RecognizeRequest, context: Context
    ) -> pb.RecognizeResponse:
        async with self._call("Recognize", context, timed=True) as core:
            config = wire.read_config(request.config)
            return wire.write_transcript(await core.recognize(request.audio, config))

    async def UploadAndRecognize(
        self, request_iterator: AsyncIterator[pb.RecognizeRequest], context: Context
    ) -> pb.RecognizeResponse:
        async with self._call("UploadAndRecognize", context, timed=True) as core:
            request: pb.RecognizeRequest | None = await anext(request_iterator, None)
            config = wire.read_config(request.config if request else pb.RecognitionConfig())
            core.route(config)  # Refuse a bad config before the upload, not after.
            # Some containers keep their index at the end, so the whole file comes first.
            with tempfile.SpooledTemporaryFile(_UPLOAD_BYTES_IN_MEMORY) as file:
                while request:
                    await asyncio.to_thread(file.write, request.audio)
                    if file.tell() > _LARGEST_UPLOAD_BYTES:
                        raise OverloadedError("The upload is over 16 GiB; compress or split it.")
                    request = await anext(request_iterator, None)
                    if request and request.HasField("config"):
                        raise InvalidRequestError("Only the first message may have a config.")
                file.seek(0)
                return wire.write_transcript(await core.recognize(file, config))

    async def StreamingRecognize(
        self, request_iterator: AsyncIterator[pb.StreamingRecognizeRequest], context: Context
    ) -> None:
        async with self._call("StreamingRecognize", context) as core:
            first = await anext(request_iterator, None)
            if first is None or not first.HasField("config"):
                raise InvalidRequestError("The first message of a stream must be a config.")
            config = wire.read_config(first.config.config)
            options, packets = wire.read_live_options(first.config), _packets(request_iterator)
            async with aclosing(core.stream(packets, config, options)) as updates:
                async for update in updates:
                    await context.write(wire.write_update(update))

    async def ListModels(
        self, request: pb.ListModelsRequest, context: Context
    ) -> pb.ListModelsResponse:
        async with self._call("ListModels", context) as core:
            return wire.write_models(await core.models())

    @asynccontextmanager
    async def _call(
        self, method: str, context: Context, *, timed: bool = False
    ) -> AsyncIterator[Recognizer]:
        """Counts the call, and turns its failure into a status."""
        status, started = "CANCELLED", time.monotonic()
        try:
            if not self.recognizer:
                raise UnavailableError("The server is still loading its models; retry shortly.")
            yield self.recognizer
            status = "OK"
            if timed:
                self._metrics.request_seconds.labels(method).observe(time.monotonic() - started)
        except ParaserveError as error:
            status = error.status
            await context.abort(grpc.StatusCode[status], str(error))
        except grpc.aio.InternalError:
            pass  # Writing to a client that has gone.
        except Exception:
            status = "INTERNAL"
            log.exception("%s failed.", method)
            await context.abort(
                grpc.StatusCode.INTERNAL, "The server failed; its log has the cause."
            )
        finally:
            self._metrics.requests.labels(method, status).inc()


async def _packets(
    requests: AsyncIterator[pb.StreamingRecognizeRequest],
) -> AsyncIterator[bytes | Finalise]:
    async for request in requests:
        kind = request.WhichOneof("request")
        if kind == "config":
            raise InvalidRequestError("A stream takes one config; open a new stream to change it.")
        yield Finalise() if kind == "finalize" else request.audio
