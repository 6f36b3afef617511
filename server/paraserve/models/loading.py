"""From a model folder to a model that is ready to run."""

import ctypes
import gc
import logging
import platform
from dataclasses import dataclass
from pathlib import Path

from paraserve.arrays import SAMPLE_RATE, Floats
from paraserve.audio.files import read_samples
from paraserve.errors import InvalidRequestError, SetupError
from paraserve.jobs import ModelCard
from paraserve.models import cache, rebuild
from paraserve.models.export import MismatchError
from paraserve.models.family import Model, Source
from paraserve.models.folder import BUNDLED, ModelFolder
from paraserve.models.paraformer.offline import OfflineSource
from paraserve.models.paraformer.streaming import StreamingSource
from paraserve.models.side_files import read_vocabulary
from paraserve.options import DeviceChoice, EngineOptions
from paraserve.results import ModelInfo
from paraserve.runtime.device import RUNTIME_VERSION, Device, cpu

log = logging.getLogger(__name__)

_PROBE_SAMPLES = 60 * SAMPLE_RATE
_LONGEST_PROBE_SAMPLES = 20 * SAMPLE_RATE


@dataclass(frozen=True)
class LoadedModel:
    card: ModelCard
    model: Model
    device: Device


def load_model(folder: ModelFolder, device: Device, options: EngineOptions) -> LoadedModel:
    family: type[Source] = StreamingSource if folder.streaming else OfflineSource
    vocabulary = read_vocabulary(folder.path)
    probes = _probe_files(options.probe_audio or BUNDLED / "clips")

    def prepare(entry: Path) -> cache.Verdict:
        log.info("%s: rebuilding and verifying the graphs; later starts skip this.", folder.name)
        source = family(folder)
        try:
            if (size := source.vocabulary_size()) != len(vocabulary):
                raise SetupError(
                    f"The model in {folder.path} has {size} tokens but its token list has"
                    f" {len(vocabulary)}; use the list that was published with it."
                )
            return rebuild.rebuild(source, device, options.precision, _read_probes(probes), entry)
        except MismatchError as mismatch:
            rebuild.clear(entry)
            return cache.Verdict(str(mismatch))

    fastest = device.fastest(options.precision)
    key = cache.entry_key([*folder.files, *probes], repr(device), fastest, RUNTIME_VERSION)
    entry = options.cache_dir / "graphs" / key
    verdict = cache.fetch(entry, prepare)
    notes = [folder.note] if folder.note else []
    if verdict.traits:
        model = rebuild.open_rebuilt(family, entry, verdict.traits, device)
        precision = str(verdict.precision)
        level = logging.INFO if verdict.precision is fastest else logging.WARNING
        log.log(level, "%s: %s on %s; %s.", folder.name, precision, device.kind, verdict.report)
    elif options.device is DeviceChoice.CUDA:
        raise SetupError(
            f"{folder.name} cannot be rebuilt ({verdict.report}), and unmodified exports are not"
            " safe on CUDA. Use --device cpu."
        )
    else:
        model, device = family(folder).original(dequantised=False), cpu()
        precision = "as published"
        notes.append(f"served unmodified, one item at a time on the CPU: {verdict.report}")
        log.warning("%s: %s.", folder.name, notes[-1])
    if folder.note:
        log.warning("%s is %s.", folder.name, folder.note)
    _return_freed_memory()
    rebuilt = verdict.traits is not None
    info = ModelInfo(
        folder.name, folder.streaming, device.kind, precision, rebuilt, rebuilt, "; ".join(notes)
    )
    card = ModelCard(info, vocabulary, model.traits.stacking, model.traits.timing_steps_a_row > 0)
    return LoadedModel(card, model, device)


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


def _return_freed_memory() -> None:
    """Loading leaves the heap full of holes, which glibc keeps unless it is asked."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
