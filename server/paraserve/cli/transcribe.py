"""`paraserve transcribe`"""

import signal
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from paraserve import process
from paraserve.cli import batch, console
from paraserve.cli import shared_options as shared
from paraserve.cli.backend import Backend, open_backend
from paraserve.cli.interrupt import Interrupt
from paraserve.cli.outputs import Outputs
from paraserve.cli.printing import Printer
from paraserve.cli.rendering import TranscriptFormat
from paraserve.errors import SetupError
from paraserve.serving import logs
from paraserve.text.hotword_lists import read_hotwords
from paraserve.tools.load.pacing import paced
from paraserve.types import Config, Credentials, Encoding, LiveOptions, RawFormat


def _number(help_text: str, default: int) -> Any:
    return typer.Option(help=help_text, min=1, max=10**6, show_default=str(default))


def transcribe(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="Recordings, or folders of them; - is standard input."
        ),
    ],
    model: shared.Models = None,
    server: shared.Server = None,
    output_formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            help=f"{', '.join(TranscriptFormat)}. With --output-dir, several such as srt,json.",
            show_default="text",
        ),
    ] = None,
    output_dir: Annotated[
        Path | None,
        typer.Option(help="Save a file for each recording that is not done yet.", file_okay=False),
    ] = None,
    punctuation: Annotated[bool, typer.Option("--punctuation", help="Add punctuation.")] = False,
    hotword: Annotated[
        list[str] | None, typer.Option(metavar="PHRASE[:WEIGHT]", help="A phrase to favour.")
    ] = None,
    hotwords_file: Annotated[
        Path | None, typer.Option(help="The same, one a line.", exists=True, dir_okay=False)
    ] = None,
    language: shared.Languages = None,
    written_numbers: Annotated[
        bool, typer.Option("--written-numbers", help="Numbers, dates and money in digits.")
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
    vad: shared.Vad = shared.ENGINE.vad,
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
    engine = shared.engine_options(device, precision, threads, hub, cache_dir, vad)
    credentials = Credentials(api_key, tls, server_ca, client_cert, client_key)

    forms = _read_formats(output_formats)
    config = Config(
        raw=RawFormat(**raw_fields) if raw_fields else None,
        languages=shared.split(language),
        written_numbers=written_numbers,
        separate_channels=separate_channels or TranscriptFormat.DIALOGUE in forms,
        punctuation=punctuation,
        hotwords=read_hotwords(hotword or [], hotwords_file),
    )
    outputs = Outputs(files, forms, output_dir)

    async def main() -> None:
        async with open_backend(server, model or [], config, engine, credentials) as (
            backend,
            name,
        ):
            offered = [each for each in await backend.models() if name in {"", each.name}]
            timed = TranscriptFormat.JSON in forms and all(m.word_times for m in offered)
            asked = replace(
                config, model=name, word_times=timed or any(form.is_subtitles for form in forms)
            )
            # What is wrong with the hotwords is the same for every file.
            for warning in (await backend.recognize(b"", asked)).warnings if asked.hotwords else ():
                console.report(warning.message)
            with Printer(len(outputs.names), live=live) as printer:
                if live:
                    options = LiveOptions(printer.on_terminal, **endpoints)
                    await _stream(backend, asked, options, outputs, printer, realtime=realtime)
                else:
                    show = printer.show_progress if printer.on_terminal else None
                    work = batch.as_recording(backend, asked, show)
                    await outputs.collect(work, outputs.names, jobs, printer)

    if outputs.names:
        process.run_loop(main())
    if outputs.failures:
        raise typer.Exit(1)


def _read_formats(given: list[str] | None) -> list[TranscriptFormat]:
    try:
        return [*map(TranscriptFormat, dict.fromkeys(shared.split(given or ["text"])))]
    except ValueError:
        raise typer.BadParameter(
            f"choose from {', '.join(TranscriptFormat)}.", param_hint="--format"
        ) from None


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


async def _stream(
    backend: Backend,
    config: Config,
    options: LiveOptions,
    outputs: Outputs,
    printer: Printer,
    *,
    realtime: bool,
) -> None:
    """One file at a time, since each takes over the terminal's last line."""
    interrupt = Interrupt()

    def shape(packets: AsyncIterator[bytes], raw: RawFormat) -> AsyncIterator[bytes]:
        return interrupt.ends(paced(packets, raw) if realtime else packets)

    stream = batch.as_stream(backend, config, options, shape, printer.show_live)

    async def work(outcome: batch.Outcome) -> None:
        await stream(outcome)
        outcome.interrupted = interrupt.event.is_set()

    for name in outputs.names:
        await outputs.collect(work, [name], 1, printer)
        if interrupt.event.is_set():
            raise typer.Exit(128 + signal.SIGINT)
