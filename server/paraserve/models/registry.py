"""The model families, and which of them a folder holds."""

from paraserve.errors import SetupError
from paraserve.models import punctuation, sense_voice, silero
from paraserve.models.family import Family, Source
from paraserve.models.paraformer import offline, streaming
from paraserve.models.parakeet import model as parakeet
from paraserve.models.published import Published
from paraserve.models.store.folder import ModelFolder
from paraserve.models.wav2vec2 import model as wav2vec2

FAMILIES = {
    family.name: family
    for family in (
        punctuation.FAMILY,
        sense_voice.FAMILY,
        offline.FAMILY,
        streaming.FAMILY,
        wav2vec2.FAMILY,
        parakeet.TDT,
        parakeet.CTC,
        silero.FAMILY,
    )
}


def read_source(folder: ModelFolder) -> tuple[Family, Source]:
    published = Published(folder)
    for family in FAMILIES.values():
        if published.architecture in family.architectures:
            return family, family.read(published)
    if published.architecture == "CTTransformerStreaming":
        raise SetupError(
            f"{folder.name} is FunASR's vad_realtime kind of punctuation model, which does not"
            " work; use punct-zh-en, for live streams too."
        )
    known = (name for family in FAMILIES.values() for name in family.architectures)
    raise SetupError(
        f"{folder.weights[0]} holds {published.architecture}, which is none of the models that"
        f" work: {', '.join(known)}."
    )
