"""The log and error reports, on standard error."""

import logging
import sys


def start_log(layout: str) -> None:
    logging.basicConfig(format=layout, level=logging.WARNING)
    logging.getLogger("paraserve").setLevel(logging.INFO)


def report(message: str) -> None:
    """Control characters, which a file's name may hold, are shown and not obeyed."""
    shown = "".join(
        each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in message
    )
    print(f"paraserve: {shown}", file=sys.stderr, flush=True)
