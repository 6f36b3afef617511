from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RecognitionConfig(_message.Message):
    __slots__ = ("model", "raw", "word_times", "languages", "written_numbers", "separate_channels", "punctuation", "hotwords")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    WORD_TIMES_FIELD_NUMBER: _ClassVar[int]
    LANGUAGES_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_NUMBERS_FIELD_NUMBER: _ClassVar[int]
    SEPARATE_CHANNELS_FIELD_NUMBER: _ClassVar[int]
    PUNCTUATION_FIELD_NUMBER: _ClassVar[int]
    HOTWORDS_FIELD_NUMBER: _ClassVar[int]
    model: str
    raw: RawFormat
    word_times: bool
    languages: _containers.RepeatedScalarFieldContainer[str]
    written_numbers: bool
    separate_channels: bool
    punctuation: bool
    hotwords: _containers.RepeatedCompositeFieldContainer[Hotword]
    def __init__(self, model: _Optional[str] = ..., raw: _Optional[_Union[RawFormat, _Mapping]] = ..., word_times: bool = ..., languages: _Optional[_Iterable[str]] = ..., written_numbers: bool = ..., separate_channels: bool = ..., punctuation: bool = ..., hotwords: _Optional[_Iterable[_Union[Hotword, _Mapping]]] = ...) -> None: ...

class Hotword(_message.Message):
    __slots__ = ("text", "weight")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    text: str
    weight: float
    def __init__(self, text: _Optional[str] = ..., weight: _Optional[float] = ...) -> None: ...

class RawFormat(_message.Message):
    __slots__ = ("encoding", "sample_rate_hertz", "channels")
    class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ENCODING_UNSPECIFIED: _ClassVar[RawFormat.Encoding]
        ENCODING_PCM16: _ClassVar[RawFormat.Encoding]
        ENCODING_FLOAT32: _ClassVar[RawFormat.Encoding]
        ENCODING_MULAW: _ClassVar[RawFormat.Encoding]
        ENCODING_ALAW: _ClassVar[RawFormat.Encoding]
    ENCODING_UNSPECIFIED: RawFormat.Encoding
    ENCODING_PCM16: RawFormat.Encoding
    ENCODING_FLOAT32: RawFormat.Encoding
    ENCODING_MULAW: RawFormat.Encoding
    ENCODING_ALAW: RawFormat.Encoding
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_HERTZ_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    encoding: RawFormat.Encoding
    sample_rate_hertz: int
    channels: int
    def __init__(self, encoding: _Optional[_Union[RawFormat.Encoding, str]] = ..., sample_rate_hertz: _Optional[int] = ..., channels: _Optional[int] = ...) -> None: ...

class RecognizeRequest(_message.Message):
    __slots__ = ("config", "audio")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    AUDIO_FIELD_NUMBER: _ClassVar[int]
    config: RecognitionConfig
    audio: bytes
    def __init__(self, config: _Optional[_Union[RecognitionConfig, _Mapping]] = ..., audio: _Optional[bytes] = ...) -> None: ...

class RecognizeResponse(_message.Message):
    __slots__ = ("text", "segments", "audio_seconds", "model", "channel_texts", "warnings", "language")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    AUDIO_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_TEXTS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    text: str
    segments: _containers.RepeatedCompositeFieldContainer[Segment]
    audio_seconds: float
    model: str
    channel_texts: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedCompositeFieldContainer[AudioWarning]
    language: str
    def __init__(self, text: _Optional[str] = ..., segments: _Optional[_Iterable[_Union[Segment, _Mapping]]] = ..., audio_seconds: _Optional[float] = ..., model: _Optional[str] = ..., channel_texts: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[_Union[AudioWarning, _Mapping]]] = ..., language: _Optional[str] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("segments", "processed_seconds", "fraction", "result")
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    PROCESSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FRACTION_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    segments: _containers.RepeatedCompositeFieldContainer[Segment]
    processed_seconds: float
    fraction: float
    result: RecognizeResponse
    def __init__(self, segments: _Optional[_Iterable[_Union[Segment, _Mapping]]] = ..., processed_seconds: _Optional[float] = ..., fraction: _Optional[float] = ..., result: _Optional[_Union[RecognizeResponse, _Mapping]] = ...) -> None: ...

class AudioWarning(_message.Message):
    __slots__ = ("kind", "message", "start_seconds", "end_seconds")
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    START_SECONDS_FIELD_NUMBER: _ClassVar[int]
    END_SECONDS_FIELD_NUMBER: _ClassVar[int]
    kind: str
    message: str
    start_seconds: float
    end_seconds: float
    def __init__(self, kind: _Optional[str] = ..., message: _Optional[str] = ..., start_seconds: _Optional[float] = ..., end_seconds: _Optional[float] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("text", "start_seconds", "end_seconds", "words", "language", "emotion", "event", "channel")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    START_SECONDS_FIELD_NUMBER: _ClassVar[int]
    END_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    EMOTION_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    text: str
    start_seconds: float
    end_seconds: float
    words: _containers.RepeatedCompositeFieldContainer[Word]
    language: str
    emotion: str
    event: str
    channel: int
    def __init__(self, text: _Optional[str] = ..., start_seconds: _Optional[float] = ..., end_seconds: _Optional[float] = ..., words: _Optional[_Iterable[_Union[Word, _Mapping]]] = ..., language: _Optional[str] = ..., emotion: _Optional[str] = ..., event: _Optional[str] = ..., channel: _Optional[int] = ...) -> None: ...

class Word(_message.Message):
    __slots__ = ("text", "start_seconds", "end_seconds", "confidence")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    START_SECONDS_FIELD_NUMBER: _ClassVar[int]
    END_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    text: str
    start_seconds: float
    end_seconds: float
    confidence: float
    def __init__(self, text: _Optional[str] = ..., start_seconds: _Optional[float] = ..., end_seconds: _Optional[float] = ..., confidence: _Optional[float] = ...) -> None: ...

class StreamingConfig(_message.Message):
    __slots__ = ("config", "interim_results", "end_silence_ms", "max_sentence_ms", "speech_events")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    INTERIM_RESULTS_FIELD_NUMBER: _ClassVar[int]
    END_SILENCE_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_SENTENCE_MS_FIELD_NUMBER: _ClassVar[int]
    SPEECH_EVENTS_FIELD_NUMBER: _ClassVar[int]
    config: RecognitionConfig
    interim_results: bool
    end_silence_ms: int
    max_sentence_ms: int
    speech_events: bool
    def __init__(self, config: _Optional[_Union[RecognitionConfig, _Mapping]] = ..., interim_results: bool = ..., end_silence_ms: _Optional[int] = ..., max_sentence_ms: _Optional[int] = ..., speech_events: bool = ...) -> None: ...

class StreamingRecognizeRequest(_message.Message):
    __slots__ = ("config", "audio", "finalize", "reconfigure")
    class Finalize(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class Reconfigure(_message.Message):
        __slots__ = ("hotwords", "end_silence_ms", "max_sentence_ms")
        class Hotwords(_message.Message):
            __slots__ = ("list",)
            LIST_FIELD_NUMBER: _ClassVar[int]
            list: _containers.RepeatedCompositeFieldContainer[Hotword]
            def __init__(self, list: _Optional[_Iterable[_Union[Hotword, _Mapping]]] = ...) -> None: ...
        HOTWORDS_FIELD_NUMBER: _ClassVar[int]
        END_SILENCE_MS_FIELD_NUMBER: _ClassVar[int]
        MAX_SENTENCE_MS_FIELD_NUMBER: _ClassVar[int]
        hotwords: StreamingRecognizeRequest.Reconfigure.Hotwords
        end_silence_ms: int
        max_sentence_ms: int
        def __init__(self, hotwords: _Optional[_Union[StreamingRecognizeRequest.Reconfigure.Hotwords, _Mapping]] = ..., end_silence_ms: _Optional[int] = ..., max_sentence_ms: _Optional[int] = ...) -> None: ...
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    AUDIO_FIELD_NUMBER: _ClassVar[int]
    FINALIZE_FIELD_NUMBER: _ClassVar[int]
    RECONFIGURE_FIELD_NUMBER: _ClassVar[int]
    config: StreamingConfig
    audio: bytes
    finalize: StreamingRecognizeRequest.Finalize
    reconfigure: StreamingRecognizeRequest.Reconfigure
    def __init__(self, config: _Optional[_Union[StreamingConfig, _Mapping]] = ..., audio: _Optional[bytes] = ..., finalize: _Optional[_Union[StreamingRecognizeRequest.Finalize, _Mapping]] = ..., reconfigure: _Optional[_Union[StreamingRecognizeRequest.Reconfigure, _Mapping]] = ...) -> None: ...

class StreamingRecognizeResponse(_message.Message):
    __slots__ = ("segment", "is_final", "processed_seconds", "warnings", "ended_by", "event")
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    IS_FINAL_FIELD_NUMBER: _ClassVar[int]
    PROCESSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    ENDED_BY_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    segment: Segment
    is_final: bool
    processed_seconds: float
    warnings: _containers.RepeatedCompositeFieldContainer[AudioWarning]
    ended_by: str
    event: str
    def __init__(self, segment: _Optional[_Union[Segment, _Mapping]] = ..., is_final: bool = ..., processed_seconds: _Optional[float] = ..., warnings: _Optional[_Iterable[_Union[AudioWarning, _Mapping]]] = ..., ended_by: _Optional[str] = ..., event: _Optional[str] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "streaming", "device", "precision", "rebuilt", "word_times", "note", "languages", "written_numbers", "punctuation", "vad")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STREAMING_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    REBUILT_FIELD_NUMBER: _ClassVar[int]
    WORD_TIMES_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    LANGUAGES_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_NUMBERS_FIELD_NUMBER: _ClassVar[int]
    PUNCTUATION_FIELD_NUMBER: _ClassVar[int]
    VAD_FIELD_NUMBER: _ClassVar[int]
    name: str
    streaming: bool
    device: str
    precision: str
    rebuilt: bool
    word_times: bool
    note: str
    languages: _containers.RepeatedScalarFieldContainer[str]
    written_numbers: bool
    punctuation: bool
    vad: str
    def __init__(self, name: _Optional[str] = ..., streaming: bool = ..., device: _Optional[str] = ..., precision: _Optional[str] = ..., rebuilt: bool = ..., word_times: bool = ..., note: _Optional[str] = ..., languages: _Optional[_Iterable[str]] = ..., written_numbers: bool = ..., punctuation: bool = ..., vad: _Optional[str] = ...) -> None: ...
