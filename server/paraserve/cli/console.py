"""Error reports and tables."""

import sys

from rich.console import Console
from rich.table import Table

_UNWRAPPED = 500


def printable(text: str) -> str:
    """Control characters, which a file's name may hold, are shown and not obeyed."""
    return "".join(
        each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text
    )


def report(message: str) -> None:
    print(f"paraserve: {printable(message)}", file=sys.stderr, flush=True)


def print_table(table: Table) -> None:
    Console(width=None if sys.stdout.isatty() else _UNWRAPPED).print(table)
