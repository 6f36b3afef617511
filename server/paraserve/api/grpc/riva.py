"""NVIDIA Riva's speech service."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from statistics import fmean

from paraserve.api import compat
from paraserve.api.grpc.calls import Handlers, Rpc
from paraserve.errors import InvalidRequestError, SetupError, check_size
from paraserve.recognition.recognizer import Recognizer
from paraserve.text.hotword_lists import USUAL_BOOST, boosted
from paraserve.text.words import is_unspaced
from paraserve.types import (
    MAX_HOTWORDS,
    AudioWarning,
    Config,
    Encoding,
    Finalise,
    Hotword,
    LiveOptions,
    RawFormat,
    Segment,
    Transcript,
)
from paraserve.v1 import riva_pb2 as pb

_RAW = {
    pb.Settings.LINEAR_PCM: Encoding.PCM16,
    pb.Settings.MULAW: Encoding.MULAW,
    pb.Settings.ALAW: Encoding.ALAW,
}
# It goes back with every result.
_ID_BYTES = 1024
# Riva's codes have a region. We detect none, so each language has its usual one.
_TAGS = """
    bg-BG cs-CZ da-DK de-DE el-GR en-US es-ES et-EE fi-FI fr-FR hr-HR hu-HU it-IT ja-JP ko-KR lt-LT
    lv-LV mt-MT nl-NL pl-PL pt-PT ro-RO ru-RU sk-SK sl-SI sv-SE uk-UA yue-CN zh-CN
"""
_REGIONS = {tag.partition("-")[0]: tag for tag in _TAGS.split()}


async def recognize(rpc: Rpc, recognizer: Recognizer) -> None:
    request = await rpc.receive_throttled(pb.RecognizeRequest, recognizer.check_room)
    request = request or pb.RecognizeRequest()
    config = await _read_config(request.config, recognizer, rpc)
    transcript = await recognizer.recognize(request.audio, config)
    rpc.add_trailers(compat.warning_headers(transcript.warnings))  # Its messages have no place.
    await rpc.answer(await rpc.render(transcript, partial(_response, request)))


async def streaming_recognize(rpc: Rpc, recognizer: Recognizer) -> None:
    first = await rpc.receive_config(pb.StreamingRecognizeRequest)
    if not first.HasField("streaming_config"):
        raise InvalidRequestError("The first message of a stream must be its config.")
    check_size("bytes of id", first.id.ByteSize(), _ID_BYTES)
    settings = first.streaming_config.config
    config = await _read_config(settings, recognizer, rpc)
    pause_ms = max(0, settings.endpointing_config.stop_history) or LiveOptions.end_silence_ms
    options = LiveOptions(first.streaming_config.interim_results, pause_ms)
    warnings: list[AudioWarning] = []
    async with aclosing(recognizer.stream(_packets(rpc), config, options)) as updates:
        async for update in updates:
            if update.warnings:
                warnings = compat.gravest([*warnings, *update.warnings])
                rpc.add_trailers(compat.warning_headers(warnings))
            response = pb.StreamingRecognizeResponse(id=first.id)
            response.results.add(
                alternatives=[_alternative(update.segment, settings)],
                is_final=update.is_final,
                stability=update.is_final,
                channel_tag=update.segment.channel or 1,
                audio_processed=update.processed_seconds,
            )
            await rpc.send(response)


async def list_models(rpc: Rpc, recognizer: Recognizer) -> None:
    request = await rpc.receive(pb.ListRequest) or pb.ListRequest()
    models = await recognizer.models()
    response = pb.ListResponse()
    if request.model_name:
        models = [(await compat.choose_model(recognizer, rpc, request.model_name, ""))[1]]
    for model in models:
        codes = ",".join(_REGIONS.get(each, each) for each in model.languages)
        for kind in ("online", "offline"):
            parameters = {"type": kind, "language_code": codes}
            response.model_config.add(model_name=model.name, parameters=parameters)
    await rpc.answer(response)


SERVICE = pb.DESCRIPTOR.services_by_name["RivaSpeechRecognition"]
HANDLERS: Handlers = {
    "Recognize": ("riva.Recognize", recognize),
    "StreamingRecognize": ("riva.StreamingRecognize", streaming_recognize),
    "GetRivaSpeechRecognitionConfig": ("riva.GetConfig", list_models),
}


async def _read_config(settings: pb.Settings, recognizer: Recognizer, call: Rpc) -> Config:
    lacking = {
        "profanity_filter": settings.profanity_filter,
        "speaker diarization": settings.diarization_config.enable_speaker_diarization,
        "custom_configuration": settings.custom_configuration,
    }
    for name in filter(lacking.get, lacking):
        raise SetupError(f"This server has no {name}; leave it off.")
    tuning = {field.name for field, _ in settings.endpointing_config.ListFields()}
    compat.note_unused(call, tuning - {"stop_history"})
    config, model = await compat.choose_model(
        recognizer, call, settings.model, settings.language_code
    )
    raw = None
    if settings.encoding in _RAW and settings.sample_rate_hertz:
        channels = settings.audio_channel_count or 1
        raw = RawFormat(_RAW[settings.encoding], settings.sample_rate_hertz, channels)
    numbers = model.written_numbers and not settings.verbatim_transcripts
    if settings.enable_automatic_punctuation:
        # Pipecat and LiveKit ask for it unless they are told not to.
        config = compat.readable(config, model, recognizer, numbers=numbers)
        if not config.punctuation:
            compat.note_unused(call, ["enable_automatic_punctuation"])
    return replace(
        config,
        raw=raw,
        word_times=config.word_times or settings.enable_word_time_offsets,
        written_numbers=numbers,
        separate_channels=settings.enable_separate_recognition_per_channel,
        hotwords=await call.lease.run_by_size(call.settings_bytes, _read_hotwords, settings),
    )


def _read_hotwords(settings: pb.Settings) -> list[Hotword]:
    contexts = settings.speech_contexts
    check_size("speech contexts", len(contexts), MAX_HOTWORDS)
    check_size("hotwords", sum(len(each.phrases) for each in contexts), MAX_HOTWORDS)
    # Riva's scale depends on its model. For a transducer, 2 is a strong boost.
    boosts = (USUAL_BOOST if 0 < each.boost < USUAL_BOOST else each.boost for each in contexts)
    pairs = zip(contexts, boosts, strict=True)
    return [boosted(text, boost) for each, boost in pairs for text in each.phrases]


async def _packets(rpc: Rpc) -> AsyncIterator[bytes | Finalise]:
    while request := await rpc.receive(pb.StreamingRecognizeRequest):
        if request.HasField("streaming_config"):
            raise InvalidRequestError("A stream takes one config; open a new stream to change it.")
        yield request.audio_content
        if request.runtime_config.get("force_eou", "").lower() == "true":
            yield Finalise()


def _response(request: pb.RecognizeRequest, transcript: Transcript) -> pb.RecognizeResponse:
    response = pb.RecognizeResponse(id=request.id)
    for segment in transcript.segments:
        response.results.add(
            alternatives=[_alternative(segment, request.config)],
            channel_tag=segment.channel or 1,
            audio_processed=segment.end_seconds,
        )
    return response


def _alternative(segment: Segment, settings: pb.Settings) -> pb.Alternative:
    text, words = segment.text, segment.words
    # Riva's clients join results with nothing between them.
    alternative = pb.Alternative(transcript=text + " " * bool(text and not is_unspaced(text[-1])))
    alternative.confidence = fmean(word.confidence for word in words) if words else 0
    if segment.language:
        alternative.language_code.append(_REGIONS.get(segment.language, segment.language))
    for word in words if settings.enable_word_time_offsets else ():
        alternative.words.add(
            word=word.text,
            start_time=round(1000 * word.start_seconds),
            end_time=round(1000 * word.end_seconds),
            confidence=word.confidence,
        )
    return alternative
