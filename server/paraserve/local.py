"""`Client`'s methods with no server: the models run in this process."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterable
from contextlib import ExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from paraserve.client import Audio, in_thread
from paraserve.errors import InvalidRequestError
from paraserve.messages.arrays import Array
from paraserve.models.store.catalogue import DEFAULT_MODEL
from paraserve.recognition.recognizer import Recognizer, Source
from paraserve.serving.local import LocalBackend, open_service
from paraserve.serving.loop_thread import LoopThread
from paraserve.settings import DeviceChoice, EngineOptions, Hub, Precision, default_cache_dir
from paraserve.types import (
    Config,
    Encoding,
    LiveOptions,
    ModelInfo,
    Packet,
    Progress,
    RawFormat,
    Transcript,
    Update,
)

__all__ = ["LocalClient"]

_PART_BYTES = 1 << 20


class LocalClient:
    """Calls from several threads share the device, and are batched as a server's are."""

    def __init__(
        self,
        *models: str | os.PathLike[str],
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        vad: str = "auto",
        hub: str = "huggingface",
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        """Each argument is as the option of `paraserve serve` with its name."""
        cache_dir = cache_dir or os.environ.get("PARASERVE_CACHE_DIR") or default_cache_dir()
        options = EngineOptions(
            device=DeviceChoice.parse(device),
            precision=Precision(precision),
            threads=threads,
            vad=vad,
            hub=Hub(hub),
            cache_dir=Path(cache_dir),
        )
        names = [os.fspath(each) for each in models] or [DEFAULT_MODEL]
        resources = ExitStack()
        self._service = resources.enter_context(open_service(names, options))
        self._loop = LoopThread(release=resources.close)

    def recognize(
        self,
        audio: Audio | Array,
        config: Config = Config(),
        *,
        sample_rate: int | None = None,
        timeout: float | None = None,
    ) -> Transcript:
        """An array is [samples] or [samples, channels], of int16 or floats, at `sample_rate`."""
        *_, last = self.recognize_with_progress(
            audio, config, sample_rate=sample_rate, timeout=timeout
        )
        assert last.transcript
        return last.transcript

    def recognize_with_progress(
        self,
        audio: Audio | Array,
        config: Config = Config(),
        *,
        sample_rate: int | None = None,
        timeout: float | None = None,
    ) -> Generator[Progress]:
        if isinstance(audio, np.ndarray):
            audio, config = _as_raw(audio, config, sample_rate)
        elif sample_rate:
            raise InvalidRequestError("sample_rate is for arrays; describe bytes in config.raw.")

        async def reports(audio: Audio) -> AsyncGenerator[Progress]:
            with self._service.open_call() as recognizer:
                async with (
                    _opened(audio, recognizer) as source,
                    aclosing(recognizer.recognize_with_progress(source, config)) as results,
                ):
                    async for progress in results:
                        yield progress

        return self._loop.iterate(reports(audio), timeout)

    def stream(
        self,
        packets: Iterable[Packet],
        config: Config = Config(),
        options: LiveOptions = LiveOptions(),
    ) -> Generator[Update]:
        """`packets` is read on another thread."""
        backend = LocalBackend(self._service)
        return self._loop.iterate(backend.stream(in_thread(iter(packets)), config, options))

    def models(self) -> list[ModelInfo]:
        return self._loop.run(LocalBackend(self._service).models())

    def close(self) -> None:
        """Calls that are in progress raise `UnavailableError`. A program's end closes it too."""
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@asynccontextmanager
async def _opened(audio: Audio, recognizer: Recognizer) -> AsyncIterator[Source]:
    if isinstance(audio, bytes):
        yield audio
    elif isinstance(audio, str | os.PathLike):
        with await asyncio.to_thread(open, audio, "rb") as file:
            yield file
    else:
        with recognizer.upload() as upload:  # It may be a pipe.
            async for part in in_thread(iter(lambda: audio.read(_PART_BYTES), b"")):
                await upload.write(part)
            yield upload


def _as_raw(samples: Array, config: Config, sample_rate: int | None) -> tuple[bytes, Config]:
    rate = sample_rate or (config.raw.sample_rate if config.raw else None)
    if not rate:
        raise InvalidRequestError("An array needs its sample_rate.")
    if samples.ndim not in {1, 2} or not (samples.dtype.kind == "f" or samples.dtype == np.int16):
        raise InvalidRequestError(
            f"The array is {samples.dtype} of shape {samples.shape}; it must be int16 or floats, of"
            " [samples] or [samples, channels]."
        )
    encoding, dtype = (
        (Encoding.FLOAT32, "<f4") if samples.dtype.kind == "f" else (Encoding.PCM16, "<i2")
    )
    raw = RawFormat(encoding, int(rate), samples.shape[1] if samples.ndim == 2 else 1)
    return samples.astype(dtype, copy=False).tobytes(), replace(config, raw=raw)
