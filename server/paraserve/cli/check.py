"""`paraserve check`"""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from paraserve.cli import console
from paraserve.cli import shared_options as shared
from paraserve.cli.printing import Format, print_line
from paraserve.errors import ParaserveError, SetupError
from paraserve.serving import logs


def check(
    model: Annotated[
        str, typer.Argument(help="Any .onnx file as it is, or a model as `serve` would run it.")
    ],
    dim: Annotated[
        list[str] | None, typer.Option(metavar="NAME=LOW:HIGH", help="The sizes that must work.")
    ] = None,
    value: Annotated[
        list[str] | None, typer.Option(metavar="INPUT=NUMBER", help="Fill an input with this.")
    ] = None,
    output_format: Annotated[Format, typer.Option("--format")] = Format.TEXT,
    device: shared.Device = "auto",
    precision: shared.PrecisionChoice = shared.ENGINE.precision,
    hub: shared.HubChoice = shared.ENGINE.hub,
    cache_dir: shared.CacheDir = shared.ENGINE.cache_dir,
) -> None:
    """Look for faults that show only on a second shape, run or batch.

    The exit status is 1 on a finding, and 2 if the model could not be checked.
    """
    from paraserve.tools.check.checks import check_graph, check_served

    logs.start()
    try:
        options = shared.engine_options(device, precision, None, hub, cache_dir)
        ranges, values = dict(map(_range, dim or [])), dict(map(_value, value or []))
        if (path := Path(model).expanduser()).is_file():
            report = check_graph(path, options, ranges, values)
        elif path.suffix == ".onnx" or values:
            raise SetupError(f"There is no file {model}.")
        else:
            report = check_served(model, options, ranges)
    except ParaserveError as error:
        console.report(str(error))
        raise typer.Exit(2) from None
    if output_format is Format.JSON:
        print_line(json.dumps({"model": model, "passed": not report.findings, **asdict(report)}))
    else:
        found = [f"FOUND  {finding.message}" for finding in report.findings]
        lines = [*(f"       {note}" for note in report.notes), *(found or ["No fault found."])]
        print_line(console.printable("\n".join(lines)))
    if report.findings:
        raise typer.Exit(1)


def _range(text: str) -> tuple[str, tuple[int, int]]:
    match = re.fullmatch(r"(.+)=(\d+)(?::(\d+))?", text)
    if not match or not 0 < int(match[2]) <= int(match[3] or match[2]):
        raise SetupError(f"--dim takes NAME=LOW:HIGH, with 1 <= LOW <= HIGH, not {text!r}.")
    return match[1], (int(match[2]), int(match[3] or match[2]))


def _value(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        return name, float(number)
    except ValueError:
        raise SetupError(f"--value takes INPUT=NUMBER, not {text!r}.") from None
