"""The one command line of all benchmarks.

An entry point runs its own benchmark, unless its first argument names one of its subcommands.
"""

import argparse
import ast
import importlib
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lib import harness

_SUBCOMMANDS = Path(__file__).parents[1] / "subcommands"


class Argument:
    """Takes what argparse's `add_argument` takes."""

    def __init__(self, name: str, **settings: Any) -> None:
        self.name = name
        self.settings = settings


AUDIO = Argument("audio", type=Path, nargs="+", help="folders of recordings")
MODELS = Argument("--models", type=Path, default=Path("build/models"), help="from `make models`")
TEST_SET = Argument("test_set", type=Path, help="LibriSpeech clips, with transcripts.tsv")
ASTERISK = Argument(
    "asterisk",
    type=Path,
    help="Debian's asterisk-core-sounds-{en,es,it,ru}{,-wav} and asterisk-moh-opsound-wav,"
    " after dpkg -x",
)
TUNING = Argument("--tuning", action="store_true", help="use the half that is for tuning")
ROUNDS = Argument("--rounds", type=int, default=3, help="of each timing")


def model(default: str) -> Argument:
    return Argument("--model", default=default, help=f"{default} unless given")


def seconds(default: float, of_what: str) -> Argument:
    return Argument("--seconds", type=float, default=default, help=of_what)


def only(parts: Iterable[str]) -> Argument:
    names = list(parts)
    return Argument("--only", nargs="+", choices=names, default=names, help="the parts to run")


@dataclass(frozen=True)
class Benchmark:
    description: str | None
    run: Callable[[argparse.Namespace, harness.Targets], None]
    arguments: Sequence[Argument]
    takes_server_options: bool = False
    """Whether unknown options are allowed. `run` then finds them in `server_options`."""


def main(benchmark: Benchmark, subcommands: Sequence[str] = ()) -> None:
    """Exits with 1 if a target was missed. A subcommand is the `BENCHMARK` of its module."""
    program, *words = sys.argv
    if words and words[0] in subcommands:
        name = words.pop(0)
        benchmark = importlib.import_module(f"subcommands.{_module_name(name)}").BENCHMARK
        arguments = _parse(f"{program} {name}", benchmark, [], words)
    else:
        arguments = _parse(program, benchmark, subcommands, words)
    print(harness.describe_machine(), flush=True)
    targets = harness.Targets()
    benchmark.run(arguments, targets)
    targets.finish()


def _parse(
    program: str, benchmark: Benchmark, subcommands: Sequence[str], words: Sequence[str]
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        program,
        description=benchmark.description,
        epilog=_list_subcommands(subcommands),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for argument in benchmark.arguments:
        parser.add_argument(argument.name, **argument.settings)
    if not benchmark.takes_server_options:
        return parser.parse_args(words)
    arguments, unknown = parser.parse_known_args(words)
    arguments.server_options = unknown
    return arguments


def _list_subcommands(names: Sequence[str]) -> str | None:
    """Reads each docstring without an import, so that no benchmark loads another's libraries."""
    if not names:
        return None
    lines = ["subcommands, each with its own --help:"]
    for name in names:
        source = (_SUBCOMMANDS / f"{_module_name(name)}.py").read_text("utf-8")
        docstring = ast.get_docstring(ast.parse(source)) or ""
        summary = docstring.partition("\n")[0]
        lines.append(f"  {name:20}{summary}")
    return "\n".join(lines)


def _module_name(subcommand: str) -> str:
    return subcommand.replace("-", "_")
