"""The log, on standard error. It never holds audio or transcripts."""

import logging

COMMAND_LAYOUT = "paraserve: %(message)s"
SERVER_LAYOUT = "%(asctime)s %(levelname)s %(message)s"


def start(layout: str = COMMAND_LAYOUT) -> None:
    logging.basicConfig(format=layout, level=logging.WARNING)
    logging.getLogger("paraserve").setLevel(logging.INFO)
