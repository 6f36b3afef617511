"""`paraserve transcribe`"""

import signal
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any

import typer

from paraserve import logs, loops
from paraserve.cli import batch
from paraserve.cli import shared_options as shared
from paraserve.cli.backend import Backend, open_backend
from paraserve.cli.interrupt import Interrupt
from paraserve.cli.printing import Format, Printer
from paraserve.config import Config, Credentials, Encoding, LiveOptions, RawFormat
from paraserve.errors import SetupError
from paraserve.sources import paced


def _number(help_text: str, default: int) -> Any:
    return typer.Option(help=help_text, min=1, max=10**6, show_default=str(default))


def transcribe(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Audio files; - is standard input.")
    ],
    model: shared.Models = None,
    server: shared.Server = None,
    output_format: Annotated[
        Format, typer.Option("--format", help="One line a file.")
    ] = Format.TEXT,
    language: shared.Languages = None,
    written_numbers: Annotated[
        bool, typer.Option("--written-numbers", help="Digits and punctuation (SenseVoice).")
    ] = False,
    separate_channels: Annotated[
        bool, typer.Option("--separate-channels", help="A transcript for each channel.")
    ] = False,
    stream: shared.Stream = False,
    realtime: Annotated[
        bool, typer.Option("--realtime", help="Stream at the pace of speech.")
    ] = False,
    end_silence_ms: Annotated[
        int | None, _number("The pause that ends a live sentence.", LiveOptions.end_silence_ms)
    ] = None,
    max_sentence_ms: Annotated[
        int | None, _number("The longest live sentence.", LiveOptions.max_sentence_ms)
    ] = None,
    encoding: Annotated[Encoding | None, typer.Option(help="For raw audio with no header.")] = None,
    sample_rate: Annotated[int | None, _number("Of raw audio.", RawFormat.sample_rate)] = None,
    channels: Annotated[int | None, _number("Of raw audio.", RawFormat.channels)] = None,
    jobs: shared.Jobs = shared.JOBS,
    device: shared.Device = "auto",
    precision: shared.PrecisionChoice = shared.ENGINE.precision,
    threads: shared.Threads = None,
    hub: shared.HubChoice = shared.ENGINE.hub,
    cache_dir: shared.CacheDir = shared.ENGINE.cache_dir,
    api_key: shared.ApiKey = "",
    tls: shared.Tls = False,
    server_ca: shared.ServerCa = None,
    client_cert: shared.ClientCert = None,
    client_key: shared.ClientKey = None,
) -> None:
    """Transcribe audio files, here or on a server."""
    logs.start()
    raw_fields = _given(encoding=encoding, sample_rate=sample_rate, channels=channels)
    endpoints = _given(end_silence_ms=end_silence_ms, max_sentence_ms=max_sentence_ms)
    live = stream or realtime
    if endpoints and not live:
        raise SetupError("--end-silence-ms and --max-sentence-ms need --stream.")
    engine = shared.engine_options(device, precision, threads, hub, cache_dir)
    credentials = Credentials(api_key, tls, server_ca, client_cert, client_key)

    async def main() -> int:
        async with open_backend(server, model or [], engine, credentials) as (backend, name):
            offered = [each for each in await backend.models() if name in {"", each.name}]
            timed = output_format is Format.JSON and all(each.word_times for each in offered)
            raw = RawFormat(**raw_fields) if raw_fields else None
            config = Config(
                name, raw, timed, shared.split(language), written_numbers, separate_channels
            )
            with Printer(output_format, len(files), live=live) as printer:
                if live:
                    options = LiveOptions(printer.on_terminal, **endpoints)
                    await _stream(backend, config, options, files, printer, realtime=realtime)
                else:
                    await _print_all(batch.as_recording(backend, config), files, jobs, printer)
                return printer.failures

    if loops.run(main()):
        raise typer.Exit(1)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


async def _print_all(work: batch.Work, files: list[str], jobs: int, printer: Printer) -> None:
    async with aclosing(batch.in_order(work, files, jobs, printer.advance)) as outcomes:
        async for outcome in outcomes:
            printer.result(outcome)


async def _stream(
    backend: Backend,
    config: Config,
    options: LiveOptions,
    files: list[str],
    printer: Printer,
    *,
    realtime: bool,
) -> None:
    """One file at a time, since each takes over the terminal's last line."""
    interrupt = Interrupt()

    def shape(packets: AsyncIterator[bytes], raw: RawFormat) -> AsyncIterator[bytes]:
        return interrupt.ends(paced(packets, raw) if realtime else packets)

    work = batch.as_stream(backend, config, options, shape, printer.show_live)
    for name in files:
        await _print_all(work, [name], 1, printer)
        if interrupt.event.is_set():
            raise typer.Exit(128 + signal.SIGINT)
