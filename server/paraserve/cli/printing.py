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
        self._on_terminal = sys.stderr.isatty()

    def __enter__(self) -> Self:
        if self._on_terminal:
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

    def result(self, name: str, segments: Sequence[Segment], error: str = "") -> None:
        """A failed file keeps its line, with any finals it had, so that line n is always file n."""
        self._display.stop()
        line = join(segment.text for segment in segments)
        if error:
            self.failures += 1
            report(f"{name}: {error}")
        if self._format is Format.JSON:
            fields: dict[str, object] = {"file": name}
            if segments or not error:
                fields |= {"text": line, "segments": [asdict(each) for each in segments]}
            line = json.dumps(fields | ({"error": error} if error else {}), ensure_ascii=False)
        # UTF-8 whatever the locale; bytes of a file name that are not text become JSON escapes.
        sys.stdout.buffer.write(f"{line}\n".encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()
        self.__enter__()
