"""Prints transcripts to standard output, with progress or interims on a terminal."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from paraserve.cli.batch import Outcome
from paraserve.cli.console import report
from paraserve.results import Segment
from paraserve.text.words import join

_SHOWN_CHARACTERS = 400


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class Printer:
    def __init__(self, output_format: Format, files: int, *, live: bool) -> None:
        self.failures = 0
        self._format = output_format
        self._live = live
        console = Console(stderr=True)
        self._progress = Progress(
            *Progress.get_default_columns(), MofNCompleteColumn(), console=console
        )
        self._task = self._progress.add_task("Transcribing", total=files)
        self._display = Live(
            "" if live else self._progress,
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=15,
        )
        self.on_terminal = sys.stderr.isatty()

    def __enter__(self) -> Self:
        if self.on_terminal:
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._display.stop()

    def advance(self) -> None:
        self._progress.advance(self._task)

    def show_live(self, finals: Sequence[Segment], interim: str) -> None:
        text = Text(join([*(each.text for each in finals[-50:]), interim])[-_SHOWN_CHARACTERS:])
        text.stylize("dim", max(0, len(text) - len(interim)))
        self._display.update(text)

    def result(self, outcome: Outcome) -> None:
        """A failed file keeps its line, with any finals it had, so that line n is always file n."""
        self._display.update("" if self._live else self._progress)
        self._display.stop()
        channels = outcome.channel_texts
        line = (
            "\t".join(channels.get(n + 1, "") for n in range(max(channels, default=0)))
            or outcome.text
        )
        if outcome.error:
            self.failures += 1
            report(f"{outcome.name}: {outcome.error}")
        if self._format is Format.JSON:
            fields: dict[str, object] = {"file": outcome.name}
            if outcome.segments or not outcome.error:
                fields |= {
                    "text": outcome.text,
                    "segments": [*map(_segment_fields, outcome.segments)],
                }
            if channels:
                fields["channels"] = channels
            if outcome.error:
                fields["error"] = outcome.error
            line = json.dumps(fields, ensure_ascii=False)
        print_line(line)
        self.__enter__()


def print_line(line: str) -> None:
    """UTF-8 whatever the locale. Bytes of a file name that are not text become JSON escapes."""
    sys.stdout.buffer.write(f"{line}\n".encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def _segment_fields(segment: Segment) -> dict[str, object]:
    unset = {("language", ""), ("emotion", ""), ("event", ""), ("channel", 0)}
    return {
        name: value
        for name, value in asdict(segment).items()
        if name == "words" or (name, value) not in unset
    }
