"""One call's way to the models: checks its requests, picks their models and admits them."""

import io
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import (
    AsyncExitStack,
    ExitStack,
    aclosing,
    asynccontextmanager,
    closing,
    contextmanager,
)
from typing import IO

from paraserve.errors import InvalidRequestError
from paraserve.metrics import Metrics
from paraserve.recognition.account import Account
from paraserve.recognition.admission import Admission
from paraserve.recognition.live import LiveStream
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.pools import Pool
from paraserve.recognition.recording import Recording
from paraserve.recognition.routing import Route, describe, route
from paraserve.recognition.transcriber import Transcriber
from paraserve.recognition.upload import Upload
from paraserve.types import Config, Finalise, LiveOptions, ModelInfo, Transcript, Update

_LIVE_RANGES = {"end_silence_ms": (100, 10_000), "max_sentence_ms": (1_000, 30_000)}
# A list is held as it was sent and as it is searched, at up to four bytes a character.
_BYTES_A_HOTWORD, _BYTES_A_CHARACTER = 400, 12


class Recognizer:
    def __init__(
        self,
        models: Sequence[ModelClient],
        admission: Admission,
        account: Account,
        metrics: Metrics,
    ) -> None:
        self.account = account
        self._models, self._admission, self._metrics = models, admission, metrics

    async def models(self) -> list[ModelInfo]:
        return describe(self._models)

    @contextmanager
    def upload(self) -> Iterator[Upload]:
        """Admits a recording before its bytes arrive. Pass the result to `recognize`."""
        with self._admit_request(), closing(Upload(self.account, self._admission)) as upload:
            yield upload

    async def recognize(self, audio: bytes | IO[bytes] | Upload, config: Config) -> Transcript:
        chosen, account = self.route(config), self.account
        async with AsyncExitStack() as admitted:
            file: IO[bytes]
            if isinstance(audio, Upload):
                (file := audio.file).seek(0)
            else:
                admitted.enter_context(self._admit_request())
                # Closing the file also stops a decoder whose caller has gone.
                file = (
                    admitted.enter_context(io.BytesIO(audio)) if isinstance(audio, bytes) else audio
                )
            account.pool = Pool.SHORT
            transcriber = await admitted.enter_async_context(self._open(chosen))
            recording = Recording(file, transcriber, self._admission)
            transcript = await recording.transcribe()
        self._metrics.stage_seconds.labels("audio").observe(recording.decode_seconds)
        seconds = transcript.audio_seconds * max(1, len(transcript.channel_texts))
        self._metrics.audio_seconds.labels(transcript.model).inc(seconds)
        return transcript

    async def stream(
        self, packets: AsyncIterable[bytes | Finalise], config: Config, options: LiveOptions
    ) -> AsyncGenerator[Update]:
        for name, (lowest, highest) in _LIVE_RANGES.items():
            if not lowest <= getattr(options, name) <= highest:
                raise InvalidRequestError(f"{name} must be {lowest} to {highest}.")
        chosen, account, admission = self.route(config), self.account, self._admission
        interims = chosen.interims.description if options.interim_results else None
        share = admission.stream_share(chosen.finals.description, interims)
        with ExitStack() as admitted:

            def admit_track() -> None:
                admission.check_own_streams()
                admitted.enter_context(account.holding(admission.streams))
                admitted.enter_context(account.holding(admission.live, share))

            admit_track()
            account.pool = Pool.LIVE
            async with self._open(chosen) as transcriber:
                live = LiveStream(transcriber, options, self._metrics, admit_track)
                async with aclosing(live.updates(packets)) as updates:
                    async for update in updates:
                        yield update

    def route(self, config: Config) -> Route:
        return route(config, self._models)

    @contextmanager
    def _admit_request(self) -> Iterator[None]:
        self.account.check(self._admission.queue)
        with self.account.holding(self._admission.requests):
            yield

    @asynccontextmanager
    async def _open(self, chosen: Route) -> AsyncIterator[Transcriber]:
        """Refuses hotwords that the model cannot spell."""
        account, hotwords = self.account, tuple(chosen.config.hotwords)
        account.model = chosen.finals.description.name
        if not hotwords:
            yield Transcriber(chosen, account)
            return
        characters = sum(len(each.text) for each in hotwords)
        size = _BYTES_A_HOTWORD * len(hotwords) + _BYTES_A_CHARACTER * characters
        with account.holding(self._admission.hotwords, size):
            yield Transcriber(
                chosen, account, await account.off_loop(chosen.finals.phrases, hotwords)
            )
