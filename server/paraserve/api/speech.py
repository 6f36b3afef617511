"""The `paraserve.v1.Speech` service."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from paraserve.api.gate import Call
from paraserve.api.grpc_calls import Context, GrpcApi, gated
from paraserve.errors import InvalidRequestError
from paraserve.recognition.recognizer import Recognizer
from paraserve.types import Finalise
from paraserve.v1 import convert
from paraserve.v1 import speech_pb2 as pb


class SpeechApi(GrpcApi):
    @gated("Recognize")
    async def Recognize(
        self, request: pb.RecognizeRequest, context: Context, call: Call, recognizer: Recognizer
    ) -> pb.RecognizeResponse:
        config = convert.read_config(request.config)
        return convert.write_transcript(
            call.note(await recognizer.recognize(request.audio, config))
        )

    @gated("UploadAndRecognize")
    async def UploadAndRecognize(
        self, _: object, context: Context, call: Call, recognizer: Recognizer
    ) -> pb.RecognizeResponse:
        with recognizer.upload() as upload:
            first = await call.read(context.read()) or pb.RecognizeRequest()
            config = convert.read_config(first.config)
            recognizer.route(config)  # Refuse a bad config before the upload, not after.
            await upload.write(first.audio)
            while request := await call.read(context.read()):
                if request.HasField("config"):
                    raise InvalidRequestError("Only the first message may have a config.")
                await upload.write(request.audio)
            return convert.write_transcript(call.note(await recognizer.recognize(upload, config)))

    @gated("StreamingRecognize")
    async def StreamingRecognize(
        self, _: object, context: Context, call: Call, recognizer: Recognizer
    ) -> None:
        first = await call.read(context.read())
        if not first or not first.HasField("config"):
            raise InvalidRequestError("The first message of a stream must be a config.")
        config = convert.read_config(first.config.config)
        options = convert.read_live_options(first.config)
        async with aclosing(recognizer.stream(_packets(context, call), config, options)) as updates:
            async for update in updates:
                await call.write(context.write(convert.write_update(update)))

    @gated("ListModels")
    async def ListModels(
        self, request: pb.ListModelsRequest, context: Context, call: Call, recognizer: Recognizer
    ) -> pb.ListModelsResponse:
        return convert.write_models(await recognizer.models())


async def _packets(context: Context, call: Call) -> AsyncIterator[bytes | Finalise]:
    while request := await call.read(context.read()):
        kind = request.WhichOneof("request")
        if kind == "config":
            raise InvalidRequestError("A stream takes one config; open a new stream to change it.")
        yield Finalise() if kind == "finalize" else request.audio
