"""The published graph, as it is, on ONNX Runtime."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from paraserve.audio.files import read_samples
from paraserve.messages.arrays import Floats
from paraserve.models.features import feature_feeds, feature_session
from paraserve.models.store.folder import BUNDLED
from paraserve.models.store.side_files import ConfigFile, read_front_end
from paraserve.tools.load.plan import Clip

BATCH_SIZES = (1, 8, 32, 64, 128, 256)
ALTERNATIONS = 100


class Stock:
    def __init__(self, graph: Path, device: str) -> None:
        provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
        if device != "cpu":
            onnxruntime.preload_dlls()
        self._session = onnxruntime.InferenceSession(
            graph, providers=[provider], enable_fallback=False
        )
        if self._session.get_providers()[0] != provider:
            raise SystemExit(f"{provider} did not load.")
        self._front_end = read_front_end(
            ConfigFile(graph.parent), self._session.get_modelmeta().custom_metadata_map
        )
        self._features = feature_session(self._front_end)

    def feeds(self, clips: Sequence[Floats]) -> dict[str, np.ndarray]:
        frame_rate = self._front_end.frame_rate
        feeds, lengths = feature_feeds(
            frame_rate, clips, frame_rate.count_frames(max(map(len, clips)))
        )
        speech = self._features.run(feeds)[0]["features"] * (feeds["positions"] > 0)
        return {"speech": speech, "speech_lengths": lengths.astype(np.int32)}

    def tokens(self, feeds: dict[str, np.ndarray]) -> np.ndarray:
        return self._session.run(["logits"], feeds)[0].argmax(-1)


def best_speed(graph: Path, clips: Sequence[Clip], device: str) -> float:
    """Times real time, with batches sorted by length and their features made beforehand."""
    stock, speeds = Stock(graph, device), []
    samples = [clip.samples for clip in clips]
    for size in BATCH_SIZES if device != "cpu" else BATCH_SIZES[:2]:
        chosen = sorted((samples * 11)[: max(16, 4 * size)], key=len)
        batches = [
            stock.feeds(chosen[start : start + size]) for start in range(0, len(chosen), size)
        ]
        for _ in ("warm-up", "timed"):
            started = time.perf_counter()
            for feeds in batches:
                stock.tokens(feeds)
        speeds.append(sum(map(len, chosen)) / 16_000 / (time.perf_counter() - started))
        print(f"Stock export, batch {size}: {speeds[-1]:.0f}x", flush=True)
    return max(speeds)


def alternate(graph: Path, device: str) -> None:
    """Tries to provoke the 68-versus-13 failure, which needs an export with a CIF loop."""
    stock, failures = Stock(graph, device), []
    both = [
        stock.feeds([read_samples(BUNDLED / f"clips/{name}.flac")]) for name in ("beijing", "tuhao")
    ]
    first = [stock.tokens(feeds) for feeds in both]
    for _ in range(ALTERNATIONS):
        for feeds, expected in zip(both, first, strict=True):
            try:
                failures += (
                    [] if np.array_equal(stock.tokens(feeds), expected) else ["other tokens"]
                )
            except Exception as error:
                failures.append(str(error)[:200])
    print(
        f"Stock {graph.parent.name}, alternated {ALTERNATIONS} times: {len(failures)} failures",
        *failures[:1],
    )
