"""The `paraserve` command. Each command imports what it needs when it runs, to start quickly."""

import os
import signal
import sys
from typing import Annotated

import typer

import paraserve
from paraserve import process
from paraserve.cli.check import check
from paraserve.cli.console import report
from paraserve.cli.evaluate import evaluate
from paraserve.cli.load import load
from paraserve.cli.models import models, pull
from paraserve.cli.serve import serve
from paraserve.cli.transcribe import transcribe
from paraserve.errors import ParaserveError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve)
app.command()(transcribe)
app.command()(load)
app.command("eval")(evaluate)
app.command()(check)
app.command()(models)
app.command()(pull)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(paraserve.__version__)
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Speech recognition with Paraformer models, on a CPU or a GPU."""


def main() -> None:
    # gRPC's own log lines only repeat errors that are reported in plain words.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    process.tune_allocator()
    process.exit_on(signal.SIGTERM)
    try:
        app(prog_name="paraserve")
    except ParaserveError as error:
        report(str(error))
        sys.exit(1)
