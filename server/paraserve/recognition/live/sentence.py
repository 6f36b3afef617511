"""The state that lives exactly as long as one sentence of a live stream."""

import asyncio

from paraserve.recognition.live.early_final import EarlyFinal, SentenceAudio
from paraserve.recognition.live.interims import OfflineInterimDecoder
from paraserve.recognition.transcriber import Transcriber


class OpenSentence:
    def __init__(self, start: int, *, follows_cut: bool) -> None:
        self.start = start
        self.follows_cut = follows_cut
        """Whether it continues a sentence that was cut for length."""
        self.offline_interims: OfflineInterimDecoder | None = None
        self._likely_audio: SentenceAudio | None = None
        self._early_final: EarlyFinal | None = None

    def expect_end(self, audio: SentenceAudio) -> None:
        """This will be the whole sentence, if the pause that has begun goes on."""
        self._likely_audio = audio

    def offer_early_final(self, tasks: asyncio.TaskGroup, transcriber: Transcriber) -> None:
        """Starts one if an end is expected, unless the engine has accepted one already."""
        is_accepted = self._early_final and not self._early_final.was_refused
        if self._likely_audio and not is_accepted:
            self._early_final = EarlyFinal(tasks, transcriber, self._likely_audio)

    def take_early_final(self, audio: SentenceAudio) -> EarlyFinal | None:
        """Hands it over if it is for exactly this audio."""
        early_final = self._early_final
        if not early_final or early_final.span != audio.span:
            return None
        self._early_final = None
        return early_final

    def drop_early_final(self) -> None:
        if self._early_final:
            self._early_final.cancel()
        self._early_final = None
        self._likely_audio = None

    def close(self) -> None:
        self.drop_early_final()
        if self.offline_interims:
            self.offline_interims.close()
