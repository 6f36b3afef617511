"""`paraserve transcribe`"""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Annotated

import typer

from paraserve import loops
from paraserve.cli import console, inputs
from paraserve.cli.backend import Backend, open_backend
from paraserve.cli.interrupt import Interrupt
from paraserve.cli.printing import Format, Printer
from paraserve.cli.shared_options import CacheDir, Device, Models, PrecisionChoice, Threads, option
from paraserve.config import Config, Encoding, LiveOptions, RawFormat
from paraserve.errors import ParaserveError, SetupError, UnknownModelError
from paraserve.options import EngineOptions
from paraserve.results import Segment
from paraserve.sources import in_thread, paced

_ENGINE, _LIVE = EngineOptions(), LiveOptions()


def transcribe(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Audio files; - is standard input.")
    ],
    model: Models = None,
    server: Annotated[str | None, option("server", "Send the audio to HOST:PORT.")] = None,
    output_format: Annotated[Format, option("format", "One line a file.")] = Format.TEXT,
    stream: Annotated[
        bool, typer.Option("--stream", help="Send each file as a live stream.")
    ] = False,
    realtime: Annotated[
        bool, typer.Option("--realtime", help="Stream at the pace of speech.")
    ] = False,
    end_silence_ms: Annotated[
        int | None,
        typer.Option(
            help="The pause that ends a live sentence.", min=0, max=10**6, show_default="600"
        ),
    ] = None,
    max_sentence_ms: Annotated[
        int | None,
        typer.Option(help="The longest live sentence.", min=0, max=10**6, show_default="20000"),
    ] = None,
    encoding: Annotated[Encoding | None, typer.Option(help="For raw audio with no header.")] = None,
    sample_rate: Annotated[
        int | None, typer.Option(help="Of raw audio.", min=1, max=10**6, show_default="16000")
    ] = None,
    channels: Annotated[
        int | None, typer.Option(help="Of raw audio.", min=1, max=10**3, show_default="1")
    ] = None,
    jobs: Annotated[int, typer.Option(help="Files in progress at once.", min=1, max=512)] = 32,
    device: Device = _ENGINE.device,
    precision: PrecisionChoice = _ENGINE.precision,
    threads: Threads = None,
    cache_dir: CacheDir = _ENGINE.cache_dir,
) -> None:
    """Transcribe audio files, here (--model) or on a server (--server)."""
    console.start_log("paraserve: %(message)s")
    raw = None
    if encoding or sample_rate or channels:
        raw = RawFormat(
            encoding or RawFormat.encoding, sample_rate or RawFormat.sample_rate, channels or 1
        )
    endpoints = {"end_silence_ms": end_silence_ms, "max_sentence_ms": max_sentence_ms}
    given = {name: value for name, value in endpoints.items() if value is not None}
    live = replace(_LIVE, **given) if stream or realtime else None  # type: ignore[arg-type]
    if given and not live:
        raise SetupError("--end-silence-ms and --max-sentence-ms need --stream.")
    engine = EngineOptions(device, precision, threads, cache_dir=cache_dir)

    async def main() -> int:
        async with open_backend(server, model or [], engine) as (backend, name):
            offered = [each for each in await backend.models() if name in {"", each.name}]
            timed = output_format is Format.JSON and all(each.word_times for each in offered)
            with Printer(output_format, len(files), live=bool(live)) as printer:
                batch = _Batch(backend, Config(name, raw, timed), printer)
                await (
                    batch.stream(files, live, realtime) if live else batch.recognize(files, jobs)
                )
                return printer.failures

    if loops.run(main()):
        raise typer.Exit(1)


@dataclass(frozen=True)
class _Batch:
    backend: Backend
    config: Config
    printer: Printer

    async def recognize(self, files: list[str], jobs: int) -> None:
        room = asyncio.Semaphore(jobs)

        async def one(name: str, segments: list[Segment]) -> None:
            async with room:
                with inputs.open_recording(name) as file:
                    segments += (await self.backend.recognize(file, self.config)).segments

        tasks = [asyncio.create_task(self._attempt(one, name)) for name in files]
        try:
            for name, task in zip(files, tasks, strict=True):
                self.printer.result(name, *await task)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def stream(self, files: list[str], options: LiveOptions, realtime: bool) -> None:
        config, interrupted = replace(self.config, raw=inputs.DECODED), Interrupt()

        async def one(name: str, finals: list[Segment]) -> None:
            packets = in_thread(inputs.live_blocks(name, self.config.raw))
            packets = interrupted.ends(paced(packets, inputs.DECODED) if realtime else packets)
            try:
                async with aclosing(self.backend.stream(packets, config, options)) as updates:
                    async for update in updates:
                        if update.is_final:
                            finals.append(update.segment)
                        self.printer.show_live(
                            finals, "" if update.is_final else update.segment.text
                        )
            finally:
                self.printer.show_live([], "")

        for name in files:
            self.printer.result(name, *await self._attempt(one, name))
            if interrupted.event.is_set():
                raise typer.Exit(128 + signal.SIGINT)

    async def _attempt(
        self, work: Callable[[str, list[Segment]], Awaitable[None]], name: str
    ) -> tuple[list[Segment], str]:
        """The segments that `work` got, and the reason if it failed."""
        segments: list[Segment] = []
        try:
            await work(name, segments)
        except UnknownModelError:
            raise
        except ParaserveError as error:
            return segments, str(error)
        except OSError as error:
            return segments, error.strerror or str(error)
        finally:
            self.printer.advance()
        return segments, ""
