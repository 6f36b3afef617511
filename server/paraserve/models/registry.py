"""The model families, and which of them a folder holds."""

from paraserve.errors import SetupError
from paraserve.models import punctuation, sense_voice, silero
from paraserve.models.family import Family, Published, Source
from paraserve.models.paraformer import offline, streaming
from paraserve.models.parakeet import model as parakeet
from paraserve.models.store.folder import TRANSFORMERS, ModelFolder
from paraserve.models.wav2vec2 import model as wav2vec2

# The first that matches is taken.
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
        if family.layout is folder.layout and family.matches(published):
            return family, family.read(published)
    if folder.layout is TRANSFORMERS:
        found = published.architecture
    else:
        inputs, outputs = published.export.input_names, published.export.output_names
        found = f"a graph that takes {', '.join(inputs)} and gives {', '.join(outputs)}"
    known = (name for name, family in FAMILIES.items() if family.layout is folder.layout)
    raise SetupError(
        f"{folder.weights[0]} holds {found}, which is none of the families that come in these"
        f" files: {', '.join(known)}."
    )
