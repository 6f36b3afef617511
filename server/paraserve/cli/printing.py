"""Standard output, and progress or interims on a terminal."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress import Progress
from rich.text import Text

from paraserve.text.words import join
from paraserve.types import Segment

_SHOWN_CHARACTERS = 400


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class Printer:
    def __init__(self, files: int, *, live: bool) -> None:
        self._live = live
        console = Console(stderr=True)
        self._progress = Progress(
            *Progress.get_default_columns(), "{task.fields[files]}", console=console
        )
        self._task = self._progress.add_task("Transcribing", total=files, files=f"0/{files}")
        self._files, self._done = files, 0
        self._fractions: dict[str, float] = {}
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

    def show_progress(self, name: str, fraction: float) -> None:
        self._fractions[name] = fraction
        self._update()

    def advance(self, name: str) -> None:
        self._fractions.pop(name, None)
        self._done += 1
        self._update()

    def show_live(self, finals: Sequence[Segment], interim: str) -> None:
        text = Text(join([*(each.text for each in finals[-50:]), interim])[-_SHOWN_CHARACTERS:])
        text.stylize("dim", max(0, len(text) - len(interim)))
        self._display.update(text)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Clears the terminal's last line, so that something can be printed there."""
        self._display.update("" if self._live else self._progress)
        self._display.stop()
        yield
        self.__enter__()

    def _update(self) -> None:
        completed = self._done + sum(self._fractions.values())
        self._progress.update(self._task, completed=completed, files=f"{self._done}/{self._files}")


def print_line(line: str) -> None:
    """UTF-8 whatever the locale. Bytes of a file name that are not text become JSON escapes."""
    sys.stdout.buffer.write(f"{line}\n".encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()
