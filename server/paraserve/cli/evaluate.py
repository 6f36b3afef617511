"""`paraserve eval`"""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from paraserve import process
from paraserve.cli import batch, console
from paraserve.cli import shared_options as shared
from paraserve.cli.backend import open_backend
from paraserve.cli.printing import Format, Printer, print_line
from paraserve.serving import logs
from paraserve.tools.eval.corpus import Example, read_test_set
from paraserve.types import Config, Credentials, LiveOptions


def evaluate(
    path: Annotated[
        Path,
        typer.Argument(help="A transcripts.tsv or its folder, or a folder with wav.scp and text."),
    ],
    transcripts: Annotated[
        Path | None, typer.Option(help="Lines of `name text` for the audio files under PATH.")
    ] = None,
    model: shared.Models = None,
    server: shared.Server = None,
    language: shared.Languages = None,
    stream: shared.Stream = False,
    worst: Annotated[
        int, typer.Option(help="How many of the worst utterances to show.", min=0)
    ] = 5,
    output_format: Annotated[Format, typer.Option("--format")] = Format.TEXT,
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
    """Measure error rates and speed on a test set. A file that fails counts as unheard."""
    logs.start()
    examples = read_test_set(path, transcripts)
    engine = shared.engine_options(device, precision, threads, hub, cache_dir, vad)
    credentials = Credentials(api_key, tls, server_ca, client_cert, client_key)
    config = Config(languages=shared.split(language))

    async def hear() -> tuple[list[batch.Outcome], float]:
        async with open_backend(server, model or [], config, engine, credentials) as (
            backend,
            name,
        ):
            await backend.models()  # A server that is not there is reported once.
            asked = replace(config, model=name)
            live = LiveOptions(interim_results=False)
            work = (
                batch.as_stream(backend, asked, live)
                if stream
                else batch.as_recording(backend, asked)
            )
            files = [str(example.audio.absolute()) for example in examples]
            started = time.monotonic()
            with Printer(len(files), live=False) as printer:
                outcomes = [
                    each async for each in batch.in_order(work, files, jobs, printer.advance)
                ]
            return outcomes, time.monotonic() - started

    outcomes, seconds = process.run_loop(hear())
    figures = _figures(examples, outcomes, seconds, worst)
    print_line(
        json.dumps(figures, ensure_ascii=False) if output_format is Format.JSON else _text(figures)
    )
    for outcome in outcomes:
        if outcome.error:
            console.report(f"{outcome.name}: {outcome.error}")
    if figures["failed"]:
        raise typer.Exit(1)


def _figures(
    examples: list[Example], outcomes: list[batch.Outcome], seconds: float, worst: int
) -> dict[str, Any]:
    from paraserve.tools.eval import scoring

    pairs = [
        (example.said, outcome.text) for example, outcome in zip(examples, outcomes, strict=True)
    ]
    by_word = [scoring.word_errors(*pair) for pair in pairs]
    words = scoring.Errors.total(by_word)
    characters = scoring.Errors.total([scoring.character_errors(*pair) for pair in pairs])
    ranked = sorted(range(len(pairs)), key=lambda index: -by_word[index].errors)
    audio_seconds = sum(outcome.audio_seconds for outcome in outcomes)
    return {
        "utterances": len(examples),
        "failed": sum(bool(outcome.error) for outcome in outcomes),
        "character_error_rate": characters.rate,
        "characters": characters.length,
        "word_error_rate": words.rate,
        "words": words.length,
        "audio_seconds": round(audio_seconds, 2),
        "times_real_time": round(audio_seconds / seconds, 1),
        "worst": [
            {"name": examples[index].name, "errors": by_word[index].errors}
            | dict(zip(("said", "heard", "edits"), scoring.alignment(*pairs[index]), strict=True))
            for index in ranked[:worst]
            if by_word[index].errors
        ],
    }


def _text(figures: dict[str, Any]) -> str:
    worst = "{name}: {errors} wrong\n  said   {said}\n  heard  {heard}\n         {edits}\n"
    summary = (
        "Utterances            {utterances} ({failed} failed), {audio_seconds:.0f} s\n"
        "Character error rate  {character_error_rate:.2%} of {characters}\n"
        "Word error rate       {word_error_rate:.2%} of {words}\n"
        "Speed                 {times_real_time:g}x real time"
    )
    return console.printable(
        "".join(worst.format(**each) for each in figures["worst"]) + summary.format(**figures)
    )
