"""NVIDIA Riva's speech service."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from statistics import fmean

from paraserve.api import compat
from paraserve.api.gate import REQUEST_ID, Call
from paraserve.api.grpc_calls import Context, GrpcApi, gated
from paraserve.errors import InvalidRequestError, SetupError
from paraserve.recognition.recognizer import Recognizer
from paraserve.text.words import is_unspaced
from paraserve.types import Config, Encoding, Finalise, LiveOptions, RawFormat, Segment
from paraserve.v1 import riva_pb2 as pb

_RAW = {
    pb.Settings.LINEAR_PCM: Encoding.PCM16,
    pb.Settings.MULAW: Encoding.MULAW,
    pb.Settings.ALAW: Encoding.ALAW,
}
_REGIONS = {"zh": "zh-CN", "en": "en-US", "yue": "yue-CN", "ja": "ja-JP", "ko": "ko-KR"}


class RivaApi(GrpcApi):
    @gated("riva.Recognize")
    async def Recognize(
        self, request: pb.RecognizeRequest, context: Context, call: Call, recognizer: Recognizer
    ) -> pb.RecognizeResponse:
        config = await _read_config(request.config, recognizer, call)
        transcript = call.note(await recognizer.recognize(request.audio, config))
        if transcript.warnings:  # Riva's messages have no place for them.
            trailers = (REQUEST_ID, call.id), *compat.warning_headers(transcript.warnings).items()
            context.set_trailing_metadata(trailers)
        response = pb.RecognizeResponse(id=request.id)
        for segment in transcript.segments:
            response.results.add(
                alternatives=[_alternative(segment, request.config)],
                channel_tag=segment.channel or 1,
                audio_processed=segment.end_seconds,
            )
        return response

    @gated("riva.StreamingRecognize")
    async def StreamingRecognize(
        self, _: object, context: Context, call: Call, recognizer: Recognizer
    ) -> None:
        first = await call.read(context.read())
        if not first or not first.HasField("streaming_config"):
            raise InvalidRequestError("The first message of a stream must be its config.")
        settings = first.streaming_config.config
        config = await _read_config(settings, recognizer, call)
        pause_ms = max(0, settings.endpointing_config.stop_history) or LiveOptions.end_silence_ms
        options = LiveOptions(first.streaming_config.interim_results, pause_ms)
        async with aclosing(recognizer.stream(_packets(context, call), config, options)) as updates:
            async for update in updates:
                response = pb.StreamingRecognizeResponse(id=first.id)
                response.results.add(
                    alternatives=[_alternative(update.segment, settings)],
                    is_final=update.is_final,
                    stability=update.is_final,
                    channel_tag=update.segment.channel or 1,
                    audio_processed=update.processed_seconds,
                )
                await call.write(context.write(response))

    @gated("riva.GetConfig")
    async def GetRivaSpeechRecognitionConfig(
        self, request: pb.ListRequest, context: Context, call: Call, recognizer: Recognizer
    ) -> pb.ListResponse:
        models, response = await recognizer.models(), pb.ListResponse()
        if request.model_name:
            models = [(await compat.choose_model(recognizer, call, request.model_name, ""))[1]]
        for model in models:
            codes = ",".join(_REGIONS.get(each, each) for each in model.languages)
            for kind in ("online", "offline"):
                parameters = {"type": kind, "language_code": codes}
                response.model_config.add(model_name=model.name, parameters=parameters)
        return response


async def _read_config(settings: pb.Settings, recognizer: Recognizer, call: Call) -> Config:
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
    contexts = settings.speech_contexts
    return replace(
        config,
        raw=raw,
        word_times=config.word_times or settings.enable_word_time_offsets,
        written_numbers=model.written_numbers and not settings.verbatim_transcripts,
        separate_channels=settings.enable_separate_recognition_per_channel,
        punctuation=settings.enable_automatic_punctuation,
        hotwords=[compat.boosted(text, each.boost) for each in contexts for text in each.phrases],
    )


async def _packets(context: Context, call: Call) -> AsyncIterator[bytes | Finalise]:
    while request := await call.read(context.read()):
        if request.HasField("streaming_config"):
            raise InvalidRequestError("A stream takes one config; open a new stream to change it.")
        yield request.audio_content
        if request.runtime_config.get("force_eou", "").lower() == "true":
            yield Finalise()


def _alternative(segment: Segment, settings: pb.Settings) -> pb.Alternative:
    text, words = segment.text, segment.words
    # Riva's clients join results with nothing between them.
    alternative = pb.Alternative(transcript=text + " " * bool(text and not is_unspaced(text[-1])))
    alternative.confidence = fmean(word.confidence for word in words) if words else 0
    if language := _REGIONS.get(segment.language):
        alternative.language_code.append(language)
    for word in words if settings.enable_word_time_offsets else ():
        alternative.words.add(
            word=word.text,
            start_time=round(1000 * word.start_seconds),
            end_time=round(1000 * word.end_seconds),
            confidence=word.confidence,
        )
    return alternative
