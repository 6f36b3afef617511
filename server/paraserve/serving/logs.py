"""The log, on standard error. It never holds audio, transcripts or keys."""

import json
import logging
import sys
from datetime import UTC, datetime

from paraserve.settings import LogFormat


def start() -> None:
    """For a command."""
    _start(logging.Formatter("paraserve: %(message)s"))


def start_for_server(log_format: LogFormat) -> None:
    """A record's `fields`, given through `extra`, become fields of its line."""
    # No line shows a source file, thread or process, and looking them up slows every call.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    as_text = log_format is LogFormat.TEXT or (log_format is LogFormat.AUTO and sys.stderr.isatty())
    _start(_Text("%(asctime)s %(levelname)s %(message)s") if as_text else _Json())


def _start(formatter: logging.Formatter) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("paraserve").setLevel(logging.INFO)
    # These quote what a client sent, which may be audio or a key.
    for name in ("aiohttp.server", "aiohttp.websocket"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {}).items()
        pairs = (f"{name}={json.dumps(value)}" for name, value in fields)
        return " ".join([super().formatMessage(record), *pairs])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line)
