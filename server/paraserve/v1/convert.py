"""Converts between the gRPC messages and the plain types that the rest of the code uses."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace

from paraserve.errors import InvalidRequestError, check_size
from paraserve.types import (
    MAX_HOTWORDS,
    MAX_LANGUAGES,
    AudioWarning,
    Config,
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
    as_bytes,
    in_order,
)
from paraserve.v1 import speech_pb2 as pb

MAX_MESSAGE_BYTES = 64 << 20

_CODES = {each: getattr(pb.RawFormat, f"ENCODING_{each.name}") for each in Encoding}
_ENCODINGS = {code: encoding for encoding, code in _CODES.items()}


def write_config(config: Config) -> pb.RecognitionConfig:
    message = pb.RecognitionConfig(
        model=config.model,
        word_times=config.word_times,
        languages=config.languages,
        written_numbers=config.written_numbers,
        separate_channels=config.separate_channels,
        punctuation=config.punctuation,
    )
    for text, weight in config.hotwords:
        message.hotwords.add(text=text, weight=weight)
    if raw := config.raw:
        message.raw.encoding = _CODES[raw.encoding]
        message.raw.sample_rate_hertz, message.raw.channels = raw.sample_rate, raw.channels
    return message


def read_config(message: pb.RecognitionConfig) -> Config:
    check_size("languages", len(message.languages), MAX_LANGUAGES)
    raw = None
    if message.HasField("raw"):
        if message.raw.encoding not in _ENCODINGS:
            raise InvalidRequestError(
                "Set raw.encoding, or leave raw out if the audio has a header."
            )
        encoding = _ENCODINGS[message.raw.encoding]
        raw = RawFormat(encoding, message.raw.sample_rate_hertz, message.raw.channels or 1)
    return Config(
        model=message.model,
        raw=raw,
        word_times=message.word_times,
        languages=tuple(message.languages),
        written_numbers=message.written_numbers,
        separate_channels=message.separate_channels,
        punctuation=message.punctuation,
        hotwords=_read_hotwords(message.hotwords),
    )


def write_packet(packet: Packet) -> pb.StreamingRecognizeRequest:
    if isinstance(packet, Finalise):
        return pb.StreamingRecognizeRequest(finalize={})
    if not isinstance(packet, Reconfigure):
        return pb.StreamingRecognizeRequest(audio=as_bytes(packet))
    hotwords = packet.hotwords
    listed = None if hotwords is None else {"list": [{"text": t, "weight": w} for t, w in hotwords]}
    return pb.StreamingRecognizeRequest(reconfigure=vars(packet) | {"hotwords": listed})


def read_reconfigure(message: pb.StreamingRecognizeRequest.Reconfigure) -> Reconfigure:
    given = {field.name: value for field, value in message.ListFields()}
    if "hotwords" in given:
        given["hotwords"] = _read_hotwords(message.hotwords.list)
    return Reconfigure(**given)


def write_streaming_config(config: Config, options: LiveOptions) -> pb.StreamingConfig:
    return pb.StreamingConfig(config=write_config(config), **asdict(options))


def read_live_options(message: pb.StreamingConfig) -> LiveOptions:
    given = {field.name: value for field, value in message.ListFields() if field.name != "config"}
    return LiveOptions(**given)


def write_transcript(transcript: Transcript) -> pb.RecognizeResponse:
    return pb.RecognizeResponse(
        text=transcript.text,
        segments=map(_write_segment, transcript.segments),
        audio_seconds=transcript.audio_seconds,
        model=transcript.model,
        channel_texts=transcript.channel_texts,
        warnings=map(vars, transcript.warnings),
        language=transcript.language,
    )


def read_transcript(message: pb.RecognizeResponse) -> Transcript:
    segments = [_read_segment(segment) for segment in message.segments]
    return Transcript(
        message.text,
        segments,
        message.audio_seconds,
        message.model,
        tuple(message.channel_texts),
        tuple(map(_read_warning, message.warnings)),
        message.language,
    )


def write_progress(progress: Progress) -> pb.Progress:
    transcript = progress.transcript
    return pb.Progress(
        segments=map(_write_segment, progress.segments),
        processed_seconds=progress.processed_seconds,
        fraction=progress.fraction,
        result=transcript and write_transcript(replace(transcript, segments=())),
    )


def read_progress(message: pb.Progress, earlier: list[Segment]) -> Progress:
    """Adds its segments to the `earlier` ones, which the last message's transcript needs."""
    earlier += (segments := [*map(_read_segment, message.segments)])
    transcript = None
    if message.HasField("result"):
        transcript = replace(read_transcript(message.result), segments=in_order(earlier))
    return Progress(segments, message.processed_seconds, message.fraction, transcript)


def write_update(update: Update) -> pb.StreamingRecognizeResponse:
    return pb.StreamingRecognizeResponse(
        segment=_write_segment(update.segment),
        is_final=update.is_final,
        processed_seconds=update.processed_seconds,
        warnings=map(vars, update.warnings),
        ended_by=update.ended_by,
        event=update.event,
    )


def read_update(message: pb.StreamingRecognizeResponse) -> Update:
    segment, warnings = _read_segment(message.segment), tuple(map(_read_warning, message.warnings))
    return Update(
        segment,
        message.is_final,
        message.processed_seconds,
        warnings,
        message.ended_by,
        message.event,
    )


def write_models(models: list[ModelInfo]) -> pb.ListModelsResponse:
    return pb.ListModelsResponse(models=[pb.Model(**asdict(model)) for model in models])


def read_models(message: pb.ListModelsResponse) -> list[ModelInfo]:
    names = {field.name for field in fields(ModelInfo)} - {"languages"}
    return [
        ModelInfo(languages=list(model.languages), **{name: getattr(model, name) for name in names})
        for model in message.models
    ]


def _read_hotwords(messages: Sequence[pb.Hotword]) -> tuple[Hotword, ...]:
    check_size("hotwords", len(messages), MAX_HOTWORDS)
    return tuple(
        Hotword(each.text, each.weight or (0 if each.HasField("weight") else 1))
        for each in messages
    )


def _read_warning(message: pb.AudioWarning) -> AudioWarning:
    return AudioWarning(message.kind, message.message, message.start_seconds, message.end_seconds)


def _write_segment(segment: Segment) -> pb.Segment:
    return pb.Segment(**segment.as_fields())


def _read_segment(message: pb.Segment) -> Segment:
    words = [Word(w.text, w.start_seconds, w.end_seconds, w.confidence) for w in message.words]
    return Segment(
        message.text,
        message.start_seconds,
        message.end_seconds,
        words,
        message.language,
        message.emotion,
        message.event,
        message.channel,
    )
