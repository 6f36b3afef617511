"""The `paraserve.v1.Speech` service."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from paraserve.api.grpc.calls import Handlers, Rpc
from paraserve.errors import InvalidRequestError
from paraserve.recognition.recognizer import Recognizer
from paraserve.recognition.recording.upload import Upload
from paraserve.types import Config, Finalise, Packet
from paraserve.v1 import convert
from paraserve.v1 import speech_pb2 as pb


async def recognize(rpc: Rpc, recognizer: Recognizer) -> None:
    request = await rpc.receive_throttled(pb.RecognizeRequest, recognizer.check_room)
    request = request or pb.RecognizeRequest()
    transcript = await recognizer.recognize(request.audio, await _read_config(rpc, request.config))
    await rpc.answer(await rpc.render(transcript, convert.write_transcript))


async def upload_and_recognize(rpc: Rpc, recognizer: Recognizer) -> None:
    with recognizer.upload() as upload:
        transcript = await recognizer.recognize(upload, await _receive(rpc, recognizer, upload))
    await rpc.answer(await rpc.render(transcript, convert.write_transcript))


async def recognize_with_progress(rpc: Rpc, recognizer: Recognizer) -> None:
    with recognizer.upload() as upload:
        config = await _receive(rpc, recognizer, upload)
        async with aclosing(recognizer.recognize_with_progress(upload, config)) as reports:
            async for progress in reports:
                await rpc.send(convert.write_progress(progress))
                rpc.note(progress.transcript)


async def streaming_recognize(rpc: Rpc, recognizer: Recognizer) -> None:
    first = await rpc.receive_config(pb.StreamingRecognizeRequest)
    if not first.HasField("config"):
        raise InvalidRequestError("The first message of a stream must be a config.")
    config = await _read_config(rpc, first.config.config)
    options = convert.read_live_options(first.config)
    async with aclosing(recognizer.stream(_packets(rpc), config, options)) as updates:
        async for update in updates:
            await rpc.send(convert.write_update(update))


async def list_models(rpc: Rpc, recognizer: Recognizer) -> None:
    await rpc.receive(pb.ListModelsRequest)
    await rpc.answer(convert.write_models(await recognizer.models()))


SERVICE = pb.DESCRIPTOR.services_by_name["Speech"]
HANDLERS: Handlers = {
    "Recognize": ("Recognize", recognize),
    "UploadAndRecognize": ("UploadAndRecognize", upload_and_recognize),
    "RecognizeWithProgress": ("RecognizeWithProgress", recognize_with_progress),
    "StreamingRecognize": ("StreamingRecognize", streaming_recognize),
    "ListModels": ("ListModels", list_models),
}


async def _read_config(rpc: Rpc, message: pb.RecognitionConfig) -> Config:
    return await rpc.lease.run_by_size(rpc.settings_bytes, convert.read_config, message)


async def _receive(rpc: Rpc, recognizer: Recognizer, upload: Upload) -> Config:
    request = await rpc.receive_throttled(pb.RecognizeRequest)
    config = await _read_config(rpc, (request or pb.RecognizeRequest()).config)
    recognizer.route(config)  # Refuse a bad config before the upload, not after.
    while request:
        # An upload that stalls must not keep its last part in memory.
        audio = request.audio
        del request
        await upload.write(audio)
        del audio
        request = await rpc.receive_throttled(pb.RecognizeRequest)
        if request and request.HasField("config"):
            raise InvalidRequestError("Only the first message may have a config.")
    return config


async def _packets(rpc: Rpc) -> AsyncIterator[Packet]:
    while request := await rpc.receive(pb.StreamingRecognizeRequest):
        kind = request.WhichOneof("request")
        if kind == "config":
            raise InvalidRequestError("A stream takes one config; send a Reconfigure to change it.")
        if kind == "reconfigure":
            yield await rpc.lease.run_by_size(
                rpc.settings_bytes, convert.read_reconfigure, request.reconfigure
            )
        else:
            yield Finalise() if kind == "finalize" else request.audio
