"""`paraserve load`"""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from paraserve.cli import console
from paraserve.cli import shared_options as shared
from paraserve.cli.printing import Format
from paraserve.cli.shared_options import option
from paraserve.errors import SetupError
from paraserve.types import Credentials

_DEFAULT_CALLERS = 8


def load(
    audio: Annotated[
        list[Path], typer.Argument(help="Audio files, or folders of them.", exists=True)
    ],
    server: Annotated[str, option("server", "HOST:PORT")],
    model: Annotated[
        str, typer.Option(help="One of the server's models.", show_default=False)
    ] = "",
    concurrency: Annotated[
        int,
        typer.Option(help="Callers that each wait for their answer; 8 if no load is given.", min=0),
    ] = 0,
    rate: Annotated[float, typer.Option(help="Requests a second, answered or not.", min=0)] = 0,
    streams: Annotated[int, typer.Option(help="Live streams at the pace of speech.", min=0)] = 0,
    ramp: Annotated[
        bool,
        typer.Option("--ramp", help="Find the most streams within --bound-ms, from --streams on."),
    ] = False,
    bound_ms: Annotated[float, typer.Option(help="The ramp's limit on p99 latency.", min=1)] = 600,
    seconds: Annotated[float, typer.Option(help="How long each run sends.", min=0.1)] = 20,
    packet_ms: Annotated[int, typer.Option(help="Audio in each live packet.", min=1)] = 100,
    processes: Annotated[int | None, typer.Option(min=1, show_default="as many as needed")] = None,
    output_format: Annotated[
        Format, typer.Option("--format", help="text is a table.")
    ] = Format.TEXT,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the latencies in a .png, .svg or .pdf file.")
    ] = None,
    api_key: shared.ApiKey = "",
    tls: shared.Tls = False,
    server_ca: shared.ServerCa = None,
    client_cert: shared.ClientCert = None,
    client_key: shared.ClientKey = None,
) -> None:
    """Put a server under load. Fails if a transcript changes, or on errors outside a ramp."""
    from paraserve.tools.load import display, runner
    from paraserve.tools.load.plan import Plan, decode_alone, read_clips

    if plot and not (plot.suffix.lower() in {".png", ".svg", ".pdf"} and plot.parent.is_dir()):
        raise SetupError("--plot needs a .png, .svg or .pdf file in a folder that exists.")
    streams = max(streams, ramp)
    concurrency = concurrency if concurrency or rate or streams else _DEFAULT_CALLERS
    credentials = Credentials(api_key, tls, server_ca, client_cert, client_key)
    plan = Plan(server, model, concurrency, rate, streams, seconds, packet_ms, credentials)
    clips = read_clips(audio)
    console.report(f"Decoding {len(clips)} clips alone, to compare with.")
    run = partial(runner.measure, clips=decode_alone(plan, clips), processes=processes)
    reports = []
    for report in runner.ramp(plan, bound_ms, run) if ramp else [run(plan)]:
        reports.append(report)
        if ramp:
            verdict = "within" if report.within(bound_ms) else "beyond"
            console.report(f"{report.streams} streams: {verdict} the bound.")
        if report.tester_was_the_limit:
            console.report(
                f"At {display.describe(report)}, the load tester itself could not keep up in"
                f" {report.processes} process(es), so the server may do better. Give it more cores."
            )

    most = runner.most_streams(reports, bound_ms)
    if output_format is Format.JSON:
        found = {"most_streams": most, "bound_ms": bound_ms} if ramp else {}
        print(json.dumps({**found, "runs": [asdict(report) for report in reports]}))
    else:
        console.print_table(display.table(reports))
        if ramp:
            print(f"Most streams with p99 latency within {bound_ms:g} ms: {most}")
    if plot:
        display.plot(reports, bound_ms if ramp else None, plot)
    if any(report.transcripts_changed or (report.errors and not ramp) for report in reports):
        raise typer.Exit(1)
