"""The `paraserve.v1.Speech` service."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from paraserve import wire
from paraserve.api.gate import Call
from paraserve.api.grpc_calls import Context, GrpcDoor, gated
from paraserve.config import Finalise
from paraserve.errors import InvalidRequestError
from paraserve.recognition.recognizer import Recognizer
from paraserve.v1 import speech_pb2 as pb


class SpeechDoor(GrpcDoor):
    @gated("Recognize")
    async def Recognize(
        self, request: pb.RecognizeRequest, context: Context, call: Call, core: Recognizer
    ) -> pb.RecognizeResponse:
        config = wire.read_config(request.config)
        return wire.write_transcript(call.note(await core.recognize(request.audio, config)))

    @gated("UploadAndRecognize")
    async def UploadAndRecognize(
        self, _: object, context: Context, call: Call, core: Recognizer
    ) -> pb.RecognizeResponse:
        with core.upload() as upload:
            first = await call.read(context.read()) or pb.RecognizeRequest()
            config = wire.read_config(first.config)
            core.route(config)  # Refuse a bad config before the upload, not after.
            await upload.write(first.audio)
            while request := await call.read(context.read()):
                if request.HasField("config"):
                    raise InvalidRequestError("Only the first message may have a config.")
                await upload.write(request.audio)
            return wire.write_transcript(call.note(await core.recognize(upload, config)))

    @gated("StreamingRecognize")
    async def StreamingRecognize(
        self, _: object, context: Context, call: Call, core: Recognizer
    ) -> None:
        first = await call.read(context.read())
        if not first or not first.HasField("config"):
            raise InvalidRequestError("The first message of a stream must be a config.")
        config = wire.read_config(first.config.config)
        options = wire.read_live_options(first.config)
        async with aclosing(core.stream(_packets(context, call), config, options)) as updates:
            async for update in updates:
                await call.write(context.write(wire.write_update(update)))

    @gated("ListModels")
    async def ListModels(
        self, request: pb.ListModelsRequest, context: Context, call: Call, core: Recognizer
    ) -> pb.ListModelsResponse:
        return wire.write_models(await core.models())


async def _packets(context: Context, call: Call) -> AsyncIterator[bytes | Finalise]:
    while request := await call.read(context.read()):
        kind = request.WhichOneof("request")
        if kind == "config":
            raise InvalidRequestError("A stream takes one config; open a new stream to change it.")
        yield Finalise() if kind == "finalize" else request.audio
