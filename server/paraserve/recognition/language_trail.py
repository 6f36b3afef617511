"""The language that one track has been speaking, from each piece to the next.

Pieces are decoded side by side, but each learns only what those before it found. So the answer
depends on the audio, and not on which finishes first.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Place:
    """One piece's place on the trail. Later pieces wait until it is left."""

    def __init__(self, before: asyncio.Future[str] | None = None) -> None:
        self._before = before
        self._is_left = False
        self.after: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def earlier(self) -> str:
        """The language of the last clear sentence before this piece. Empty if there was none."""
        # Others wait for the same future, so a cancelled piece must not cancel it.
        return await asyncio.shield(self._before) if self._before else ""

    def leave(self, language: str = "") -> None:
        """With no language, the earlier one is passed on. Only the first call counts."""
        if self._is_left:
            return
        self._is_left = True
        if language or not self._before:
            self.after.set_result(language)
        else:
            self._before.add_done_callback(lambda before: self.after.set_result(before.result()))


class LanguageTrail:
    def __init__(self) -> None:
        self._latest: asyncio.Future[str] | None = None

    @contextmanager
    def next_place(self) -> Iterator[Place]:
        """Enter it in the order of the audio. A piece that fails holds up no other."""
        place = Place(self._latest)
        self._latest = place.after
        try:
            yield place
        finally:
            place.leave()
