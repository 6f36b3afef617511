"""Decides which recordings need a transcript, and prints or saves each."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from paraserve.cli import batch, console, saving
from paraserve.cli.printing import Printer, print_line
from paraserve.cli.rendering import TranscriptFormat, render
from paraserve.errors import SetupError


class Outputs:
    def __init__(
        self, given: Sequence[str], forms: Sequence[TranscriptFormat], folder: Path | None
    ) -> None:
        self.failures = 0
        self._form = forms[0]
        recordings = [each for name in given for each in saving.find_recordings(name).items()]
        self.names = [name for name, _ in recordings]
        self._outputs: dict[str, dict[TranscriptFormat, Path]] = {}
        """Those that are not done yet."""
        if len({form.suffix for form in forms}) < len(forms):
            raise SetupError("text and dialogue would both be saved as .txt; choose one.")
        if folder:
            self._plan(dict(recordings), forms, folder)
        elif len(forms) > 1:
            raise SetupError("Several formats need --output-dir.")
        elif self._form.is_subtitles and len(self.names) > 1:
            raise SetupError("Subtitles for several recordings need --output-dir.")

    def _plan(
        self, recordings: dict[str, Path], forms: Sequence[TranscriptFormat], folder: Path
    ) -> None:
        """Leaves out the recordings that are done, and those that would overwrite each other."""
        outputs = saving.output_paths(recordings, folder, self._form.suffix)
        for name, path in saving.clashes(outputs).items():
            self.failures += 1
            console.report(
                f"{name} and another recording would both be saved as {path}; rename one."
            )
            del recordings[name]
        for form in forms:
            for name, path in saving.output_paths(recordings, folder, form.suffix).items():
                if not saving.is_done(name, path):
                    self._outputs.setdefault(name, {})[form] = path
        self.names = [name for name in recordings if name in self._outputs]
        if done := len(recordings) - len(self.names):
            console.report(f"Skipping {done} already in {folder}.")

    async def collect(
        self, work: batch.Work, names: list[str], jobs: int, printer: Printer
    ) -> None:
        async def work_and_save(outcome: batch.Outcome) -> None:
            source = (
                await asyncio.to_thread(saving.fingerprint, outcome.name) if self._outputs else ""
            )
            await work(outcome)
            # At once, so that a long recording ahead of it cannot cost it in a crash.
            if self._outputs and not outcome.interrupted:
                whole = all(each.kind != "cut-off" for each in outcome.warnings)
                for form, path in self._outputs[outcome.name].items():
                    saved = saving.save(path, f"{render(outcome, form)}\n", source, whole=whole)
                if not whole:
                    self.failures += 1
                    console.report(f"{outcome.name} is cut off, so its transcript is {saved}.")

        async with aclosing(
            batch.in_order(work_and_save, names, jobs, printer.advance)
        ) as outcomes:
            async for outcome in outcomes:
                with printer.paused():
                    for warning in outcome.warnings:
                        if warning.kind != "hotword":  # Those are reported once, at the start.
                            console.report(f"{outcome.name}: {warning.message}")
                    if outcome.error:
                        self.failures += 1
                        console.report(f"{outcome.name}: {outcome.error}")
                    unsaved = outcome.segments and (outcome.error or outcome.interrupted)
                    if not self._outputs or unsaved:
                        print_line(render(outcome, self._form))
