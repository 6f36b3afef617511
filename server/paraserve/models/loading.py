"""From a model folder to a model that is ready to run."""

import gc
import logging
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from paraserve import memory
from paraserve.arrays import SAMPLE_RATE, Floats
from paraserve.audio.files import read_samples
from paraserve.errors import InvalidRequestError, SetupError
from paraserve.jobs import LONGEST_SAMPLES, ModelCard, Sentence
from paraserve.models import cache, rebuild
from paraserve.models.export import MismatchError
from paraserve.models.family import Family, Model, Rebuilt
from paraserve.models.finding import find_model
from paraserve.models.folder import BUNDLED, ModelFolder
from paraserve.models.punctuation import made_up_words
from paraserve.models.registry import FAMILIES, read_source
from paraserve.models.vocabulary import guess_languages
from paraserve.options import EngineOptions, Precision
from paraserve.results import ModelInfo
from paraserve.runtime import padding
from paraserve.runtime.device import RUNTIME_VERSION, Device, cpu
from paraserve.runtime.session import Runner, Session
from paraserve.text import numbers
from paraserve.windows import WINDOW_ROWS

log = logging.getLogger(__name__)

_PROBE_SAMPLES = 60 * SAMPLE_RATE
_LONGEST_PROBE_SAMPLES = 20 * SAMPLE_RATE


@dataclass(frozen=True)
class LoadedModel:
    card: ModelCard
    model: Model
    device: Device
    family: Family
    sessions: dict[Path, Session]
    vocabulary: list[str]

    @property
    def bucket_rows(self) -> list[int]:
        """The lengths that its batches can be padded to on a bucketed device."""
        if self.card.info.streaming:
            return [WINDOW_ROWS]
        longest = self.card.stacking.count_rows(LONGEST_SAMPLES)
        return [*padding.ROW_BUCKETS[: bisect_left(padding.ROW_BUCKETS, longest) + 1]]

    def reopen(self, runner: Callable[[Path, Session], Runner]) -> Model:
        """The same model, with each graph run another way."""
        runners = {path.stem: runner(path, session) for path, session in self.sessions.items()}
        parts = Rebuilt(runners, self.model.traits, self.device, self.vocabulary)
        return self.family.open(parts)


def load_models(
    models: Sequence[str], device: Device, options: EngineOptions
) -> Iterator[LoadedModel]:
    folders = [find_model(model, options.hub) for model in dict.fromkeys(models)]
    if len({folder.name for folder in folders}) < len(folders):
        raise SetupError("Two model folders have the same name; rename one.")
    cards = []
    for folder in folders:
        yield (loaded := load_model(folder, device, options))
        cards.append(loaded.card)
    punctuated = any(c.punctuates for c in cards) or all(c.always_punctuated for c in cards)
    if options.punctuation_model and not punctuated:
        yield load_model(find_model(options.punctuation_model, options.hub), device, options)


def load_model(folder: ModelFolder, device: Device, options: EngineOptions) -> LoadedModel:
    entry, verdict = _prepare(folder, device, options)
    family, vocabulary = FAMILIES[verdict.family], folder.vocabulary
    notes, precision = [folder.note] if folder.note else [], str(verdict.precision)
    sessions = {path: Session(path, device) for path in entry.glob("*.onnx")}
    if verdict.traits:
        runners = {path.stem: session for path, session in sessions.items()}
        model = family.open(Rebuilt(runners, verdict.traits, device, vocabulary))
        wanted = Precision.FP32 if model.traits.punctuates else device.fastest(options.precision)
        stepped_up = verdict.precision is not wanted
        level = logging.WARNING if stepped_up else logging.INFO
        log.log(level, "%s: %s on %s; %s.", folder.name, precision, device.kind, verdict.report)
    else:
        model = _unmodified(folder, verdict.report, options)
        device, precision = cpu(), "as published"
        notes.append(f"served unmodified, one item at a time on the CPU: {verdict.report}")
        log.warning("%s: %s.", folder.name, notes[-1])
    if folder.note:
        log.warning("%s is %s.", folder.name, folder.note)
    gc.collect()
    memory.return_freed()
    traits = model.traits
    languages = [*(folder.languages or traits.languages or guess_languages(vocabulary))]
    info = ModelInfo(
        name=folder.name,
        languages=languages,
        streaming=traits.streaming,
        device=device.kind,
        precision=precision,
        rebuilt=verdict.traits is not None,
        word_times=traits.word_times,
        written_numbers=traits.written_numbers or numbers.LANGUAGES.issuperset(languages),
        note="; ".join(notes),
    )
    card = ModelCard(
        info,
        # Workers have no use for a punctuation model's quarter of a million words.
        [] if traits.punctuates else vocabulary,
        traits.stacking,
        exact_times=traits.exact_times,
        ctc_blank=traits.ctc_blank,
        transducer=traits.transducer,
        always_punctuated=traits.always_punctuated,
        writes_text=traits.written_numbers,
        punctuates=traits.punctuates,
    )
    return LoadedModel(card, model, device, family, sessions, vocabulary)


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
        build = partial(rebuild.Rebuild, folder.name, family, source, vocabulary, device)
        try:
            if (size := source.vocabulary_size()) != len(vocabulary):
                raise SetupError(
                    f"The model in {folder.path} has {size} tokens but its token list has"
                    f" {len(vocabulary)}; use the list that was published with it."
                )
            if source.traits().punctuates:
                # It is too small for a lower precision to save time.
                sentences = [Sentence(made_up_words(vocabulary, n, n)) for n in (7, 20, 45)]
                return build(sentences, entry).run(Precision.FP32)
            return build(_read_probes(probes), entry).run(fastest)
        except MismatchError as mismatch:
            rebuild.clear(entry)
            return cache.Verdict(str(mismatch), family.name)

    key = cache.entry_key(
        [*folder.weights, *folder.side_files, *probes], device.description, fastest, RUNTIME_VERSION
    )
    entry = options.cache_dir / "graphs" / key
    return entry, cache.fetch(entry, fill)


def _unmodified(folder: ModelFolder, why: str, options: EngineOptions) -> Model:
    if options.device.kind == "cuda":
        raise SetupError(
            f"{folder.name} cannot be rebuilt ({why}), and unmodified exports are not safe on CUDA."
            " Use --device cpu."
        )
    if model := read_source(folder)[1].original(dequantised=False):
        return model
    raise SetupError(f"{folder.name} cannot be loaded: {why}.")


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
