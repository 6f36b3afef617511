"""Tells the families apart."""

from collections.abc import Callable, Sequence

from paraserve.models.export import Export
from paraserve.models.family import Model, Rebuilt, Source
from paraserve.models.folder import ModelFolder
from paraserve.models.paraformer.offline import OfflineParaformer, OfflineSource
from paraserve.models.paraformer.streaming import StreamingParaformer, StreamingSource
from paraserve.models.punctuation import PunctuationSource, Punctuator
from paraserve.models.sense_voice import SenseVoice, SenseVoiceSource
from paraserve.models.wav2vec2.model import Wav2Vec2, Wav2Vec2Source

MODELS: dict[str, Callable[[Rebuilt], Model]] = {
    OfflineSource.family: OfflineParaformer,
    StreamingSource.family: StreamingParaformer,
    SenseVoiceSource.family: SenseVoice.rebuilt,
    Wav2Vec2Source.family: Wav2Vec2,
    PunctuationSource.family: Punctuator.rebuilt,
}


def read_source(folder: ModelFolder, vocabulary: Sequence[str]) -> Source:
    if folder.streaming:
        return StreamingSource(folder)
    if folder.graphs[0].suffix == ".safetensors":
        return Wav2Vec2Source(folder)
    export = Export(folder.graphs[0])
    if "text_lengths" in export.input_names and len(export.input_names) == 2:
        return PunctuationSource(export, vocabulary)
    if "language" in export.input_names:
        return SenseVoiceSource(folder, export, vocabulary)
    return OfflineSource(folder, export)
