"""From a model folder to a model that is ready to run."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from paraserve import process
from paraserve.audio.files import read_samples
from paraserve.errors import InvalidRequestError, SetupError
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.messages.description import ModelDescription, ModelKind
from paraserve.messages.jobs import Sentence
from paraserve.models.family import Family, Model, Rebuilt
from paraserve.models.punctuation import dummy_words
from paraserve.models.rebuild import building, cache
from paraserve.models.rebuild.weights import MismatchError
from paraserve.models.registry import FAMILIES, read_source
from paraserve.models.store.folder import BUNDLED, SILERO, ModelFolder
from paraserve.models.store.lookup import find_model, find_silero
from paraserve.models.store.vocabulary import guess_languages
from paraserve.runtime.device import RUNTIME_VERSION, Device, cpu
from paraserve.runtime.session import GraphRunner, Session
from paraserve.settings import EngineOptions, Precision

log = logging.getLogger(__name__)

_PROBE_SAMPLES = 60 * SAMPLE_RATE
_LONGEST_PROBE_SAMPLES = 20 * SAMPLE_RATE


@dataclass(frozen=True)
class LoadedModel:
    description: ModelDescription
    model: Model
    device: Device
    family: Family
    sessions: dict[Path, Session]

    def reopen(self, open_graph: Callable[[Path, Session], GraphRunner]) -> Model:
        """The same model, with each graph run another way."""
        graphs = {path.stem: open_graph(path, session) for path, session in self.sessions.items()}
        return self.family.open(Rebuilt(graphs, self.description, self.device))


def load_models(
    models: Sequence[str], device: Device, options: EngineOptions
) -> Iterator[LoadedModel]:
    folders = [find_model(model, options.hub) for model in dict.fromkeys(models)]
    if any(folder.layout is SILERO for folder in folders):
        raise SetupError("Silero VAD is no --model; give its folder to --vad.")
    folders += filter(None, [find_silero(options.vad, options.hub)])
    if len({folder.name for folder in folders}) < len(folders):
        raise SetupError(
            "Two models have the same name; give one another with --model NAME=SOURCE."
        )
    descriptions = []
    for folder in folders:
        yield (loaded := load_model(folder, device, options))
        descriptions.append(loaded.description)
    punctuated = any(each.kind is ModelKind.PUNCTUATION for each in descriptions) or all(
        each.always_punctuated for each in descriptions if each.transcribes
    )
    if options.punctuation_model and not punctuated:
        yield load_model(find_model(options.punctuation_model, options.hub), device, options)


def load_model(folder: ModelFolder, device: Device, options: EngineOptions) -> LoadedModel:
    entry, verdict = _prepare(folder, device, options)
    family, name = FAMILIES[verdict.family], folder.name
    sessions = {path: Session(path, device) for path in entry.glob("*.onnx")}
    if verdict.description:
        description = _complete(verdict.description, folder, device, str(verdict.precision))
        graphs = {path.stem: session for path, session in sessions.items()}
        model = family.open(Rebuilt(graphs, description, device))
        level = logging.WARNING if verdict.stepped_up else logging.INFO
        log.log(level, "%s: %s on %s; %s.", name, verdict.precision, device.kind, verdict.report)
    else:
        model, device = _unmodified(folder, verdict.report, options), cpu()
        note = f"served unmodified, one item at a time on the CPU: {verdict.report}"
        note = "; ".join(filter(None, (note, model.description.note)))
        log.warning("%s: %s.", name, note)
        declared = replace(model.description, rebuilt=False, note=note)
        description = _complete(declared, folder, device, "as published")
    if description.note and description.rebuilt:
        log.warning("%s is %s.", name, description.note)
    gc.collect()
    process.return_freed()
    return LoadedModel(description, model, device, family, sessions)


def _complete(
    declared: ModelDescription, folder: ModelFolder, device: Device, precision: str
) -> ModelDescription:
    return replace(
        declared,
        name=folder.name,
        vocabulary=folder.vocabulary,
        languages=folder.languages or declared.languages or guess_languages(folder.vocabulary),
        device=device.kind,
        precision=precision,
        note="; ".join(filter(None, (folder.note, declared.note))),
    )


def _prepare(
    folder: ModelFolder, device: Device, options: EngineOptions
) -> tuple[Path, cache.Verdict]:
    vocabulary = folder.vocabulary
    # On a language that it does not know, a model guesses, and any rounding changes its guesses.
    mandarin = "zh" in (folder.languages or guess_languages(vocabulary))
    probes = _probe_files(options.probe_audio or BUNDLED / ("clips" if mandarin else "english"))
    fastest = device.fastest(options.precision)

    def fill(entry: Path) -> cache.Verdict:
        log.info("%s: rebuilding and verifying the graphs; later starts skip this.", folder.name)
        family, source = read_source(folder)
        build = partial(building.Rebuild, folder.name, family, source, vocabulary, device)
        try:
            if (size := source.vocabulary_size()) != len(vocabulary):
                raise SetupError(
                    f"The model in {folder.path} has {size} tokens but its token list has"
                    f" {len(vocabulary)}; use the list that was published with it."
                )
            if (declared := source.description()).transcribes:
                return build(_read_probes(probes), entry).run(fastest)
            # The others are too small for a lower precision to save time.
            lengths = (7, 20, 45) if declared.kind is ModelKind.PUNCTUATION else ()
            sentences = [Sentence(dummy_words(vocabulary, n, n)) for n in lengths]
            return build(sentences, entry).run(Precision.FP32)
        except MismatchError as mismatch:
            building.clear(entry)
            return cache.Verdict(str(mismatch), family.name)

    key = cache.entry_key(
        [*folder.weights, *folder.side_files, *probes],
        device.identity,
        fastest,
        runtime_version=RUNTIME_VERSION,
    )
    entry = options.cache_dir / "graphs" / key
    return entry, cache.fetch(entry, fill)


def _unmodified(folder: ModelFolder, why: str, options: EngineOptions) -> Model:
    if not (model := read_source(folder)[1].original(dequantised=False)):
        raise SetupError(f"{folder.name} cannot be loaded: {why}.")
    if options.device.kind == "cuda":
        raise SetupError(
            f"{folder.name} cannot be rebuilt ({why}), and unmodified exports are not safe on CUDA."
            " Use --device cpu."
        )
    return model


def _probe_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.is_file())


def _read_probes(paths: list[Path]) -> list[Floats]:
    """About a minute of audio."""
    clips: list[Floats] = []
    for path in paths:
        try:
            clip = read_samples(path)[:_LONGEST_PROBE_SAMPLES]
        except InvalidRequestError:
            continue  # Transcripts often lie beside the audio.
        if len(clip) >= SAMPLE_RATE:
            clips.append(clip)
        if sum(map(len, clips)) >= _PROBE_SAMPLES:
            break
    if not clips:
        raise SetupError("--probe-audio needs a folder with recordings of a second or more.")
    return clips
