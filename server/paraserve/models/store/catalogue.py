"""The models that can be had by name."""

from dataclasses import dataclass

from paraserve.text.languages import LANGUAGES

_SHERPA = "csukuangfj/sherpa-onnx-"
_LARGE = "iic/speech_paraformer-large"
_TOY = "a toy that knows about 130 words of synthetic speech"


@dataclass(frozen=True)
class Entry:
    name: str
    languages: tuple[str, ...]
    """The main one first."""
    megabytes: int
    licence: str
    about: str
    huggingface: str = ""
    """The publisher's own, unless only sherpa-onnx's export is known to hold these weights."""
    modelscope: str = ""
    """A bundled model has neither."""
    revision: str | None = None
    """A commit on Hugging Face, so that every replica gets the same weights."""
    instead: str = ""
    """The nearest other model, to suggest if this one cannot be had."""


CATALOGUE = {
    entry.name: entry
    for entry in (
        Entry(
            "paraformer-zh",
            ("zh", "en"),
            823,
            "Apache-2.0",
            "the default",
            f"{_SHERPA}paraformer-zh-2024-03-09",
            f"{_LARGE}_asr_nat-zh-cn-16k-common-vocab8358-tensorflow1",
            revision="906992d326ebf0c5171cde675aa0902be9e5bc6c",
            instead="paraformer-zh-8404",
        ),
        Entry(
            "paraformer-zh-8404",
            ("zh", "en"),
            864,
            "Apache-2.0",
            "Paraformer-large",
            f"{_SHERPA}paraformer-zh-2023-03-28",
            f"{_LARGE}_asr_nat-zh-cn-16k-common-vocab8404-onnx",
        ),
        Entry(
            "paraformer-zh-timestamps",
            ("zh", "en"),
            243,
            "Apache-2.0",
            "has a timing head",
            f"{_SHERPA}paraformer-zh-2023-09-14",
            f"{_LARGE}-vad-punc_asr_nat-zh-cn-16k-common-vocab8404-onnx",
        ),
        Entry(
            "paraformer-zh-seaco",
            ("zh", "en"),
            990,
            "Apache-2.0",
            "FunASR's own paraformer-zh",
            modelscope="iic/speech_seaco_paraformer_large_asr_nat-zh-cn-16k-common-vocab8404-pytorch",
            instead="paraformer-zh-timestamps",
        ),
        Entry(
            "paraformer-zh-small",
            ("zh", "en"),
            83,
            "Apache-2.0",
            "a third of the size",
            f"{_SHERPA}paraformer-zh-small-2024-03-09",
            "iic/speech_paraformer_asr_nat-zh-cn-16k-common-vocab8358-tensorflow1",
        ),
        Entry(
            "paraformer-zh-streaming",
            ("zh", "en"),
            865,
            "Apache-2.0",
            "for live streams",
            # FunASR's own checkpoint is newer, and was trained for other windows than ours.
            f"{_SHERPA}streaming-paraformer-bilingual-zh-en",
            f"{_LARGE}_asr_nat-zh-cn-16k-common-vocab8404-online-onnx",
            revision="8e40c43232a1c5c66c82111efc5820d3accca11b",
        ),
        Entry(
            "paraformer-en",
            ("en",),
            857,
            "see its model card",
            "English",
            f"{_SHERPA}paraformer-en-2024-03-09",
            "iic/speech_paraformer_asr-en-16k-vocab4199-pytorch",
            instead="parakeet",
        ),
        Entry(
            "sense-voice",
            ("zh", "en", "yue", "ja", "ko"),
            938,
            "FunASR model licence",
            "adds emotion and event",
            "FunAudioLLM/SenseVoiceSmall",
            "iic/SenseVoiceSmall-onnx",
            revision="3eb3b4eeffc2f2dde6051b853983753db33e35c3",
        ),
        Entry(
            "parakeet",
            tuple(LANGUAGES),
            2508,
            "CC BY 4.0",
            "writes its own punctuation",
            "nvidia/parakeet-tdt-0.6b-v3",
            revision="541d1f99c6b0c3cd0b11a95167540bb8edefd82b",
            instead="parakeet-ctc-en",
        ),
        Entry(
            "parakeet-ctc-en",
            ("en",),
            2436,
            "CC BY 4.0",
            "lower-case English",
            "nvidia/parakeet-ctc-0.6b",
            revision="ad09ba1cc62743fbc9814de5d2016fca9096485a",
            instead="parakeet",
        ),
        Entry(
            "wav2vec2-en",
            ("en",),
            378,
            "Apache-2.0",
            "read English",
            "facebook/wav2vec2-base-960h",
            revision="22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
            instead="parakeet",
        ),
        Entry(
            "punct-zh-en",
            ("zh", "en"),
            294,
            "Apache-2.0",
            "punctuation",
            f"{_SHERPA}punct-ct-transformer-zh-en-vocab272727-2024-04-12",
            "iic/punc_ct-transformer_zh-cn-common-vocab272727-onnx",
            revision="432aeba669265e7aeb06b9359753419683b38597",
        ),
        Entry(
            "demo-punct", ("zh", "en"), 1, "as Paraserve", "a toy that punctuates the demo's words"
        ),
        Entry("demo", ("zh", "en"), 3, "as Paraserve", _TOY),
        Entry("demo-streaming", ("zh", "en"), 3, "as Paraserve", _TOY),
    )
}
DEFAULT_MODEL, DEFAULT_PUNCTUATION = "paraformer-zh", "punct-zh-en"
DEFAULT_SERVED = (DEFAULT_MODEL, "paraformer-zh-streaming", DEFAULT_PUNCTUATION)
