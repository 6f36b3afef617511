"""The `paraserve.v1.Speech` service."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from paraserve import wire
from paraserve.api.gate import Gate
from paraserve.api.grpc_calls import Context, grpc_call
from paraserve.config import Finalise
from paraserve.errors import InvalidRequestError
from paraserve.v1 import speech_pb2 as pb
from paraserve.v1 import speech_pb2_grpc


class SpeechDoor(speech_pb2_grpc.SpeechServicer):
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def Recognize(
        self, request: pb.RecognizeRequest, context: Context
    ) -> pb.RecognizeResponse:
        async with grpc_call(self._gate, "Recognize", context) as (call, core):
            config = wire.read_config(request.config)
            return wire.write_transcript(call.note(await core.recognize(request.audio, config)))

    async def UploadAndRecognize(
        self, request_iterator: AsyncIterator[pb.RecognizeRequest], context: Context
    ) -> pb.RecognizeResponse:
        async with grpc_call(self._gate, "UploadAndRecognize", context) as (call, core):
            with core.upload() as upload:
                requests = call.read_all(request_iterator)
                first = await anext(requests, pb.RecognizeRequest())
                config = wire.read_config(first.config)
                core.route(config)  # Refuse a bad config before the upload, not after.
                await upload.write(first.audio)
                async for request in requests:
                    if request.HasField("config"):
                        raise InvalidRequestError("Only the first message may have a config.")
                    await upload.write(request.audio)
                return wire.write_transcript(call.note(await core.recognize(upload, config)))

    async def StreamingRecognize(
        self, request_iterator: AsyncIterator[pb.StreamingRecognizeRequest], context: Context
    ) -> None:
        async with grpc_call(self._gate, "StreamingRecognize", context) as (call, core):
            requests = call.read_all(request_iterator)
            first = await anext(requests, None)
            if first is None or not first.HasField("config"):
                raise InvalidRequestError("The first message of a stream must be a config.")
            config = wire.read_config(first.config.config)
            options = wire.read_live_options(first.config)
            async with aclosing(core.stream(_packets(requests), config, options)) as updates:
                async for update in updates:
                    await call.write(context.write(wire.write_update(update)))

    async def ListModels(
        self, request: pb.ListModelsRequest, context: Context
    ) -> pb.ListModelsResponse:
        async with grpc_call(self._gate, "ListModels", context) as (_, core):
            return wire.write_models(await core.models())


async def _packets(
    requests: AsyncIterator[pb.StreamingRecognizeRequest],
) -> AsyncIterator[bytes | Finalise]:
    async for request in requests:
        kind = request.WhichOneof("request")
        if kind == "config":
            raise InvalidRequestError("A stream takes one config; open a new stream to change it.")
        yield Finalise() if kind == "finalize" else request.audio
