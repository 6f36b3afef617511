"""Sends one process's share of a plan. Latency counts from when the audio was due to be sent."""

import asyncio
import itertools
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field

from paraserve.client import AsyncClient
from paraserve.errors import ParaserveError
from paraserve.tools.load.pacing import paced
from paraserve.tools.load.plan import BYTES_PER_SECOND, Clip, Plan
from paraserve.types import RawFormat

_PATIENCE_SECONDS = 60
_RETRY_SECONDS = 0.05
_TICK_SECONDS = 0.02
# Servers and proxies balance connections, so one would load only part of them.
_CONNECTIONS = 128
_GOLDEN = (5**0.5 - 1) / 2
_STAGGER_SECONDS = 2


@dataclass
class Tally:
    latencies: dict[str, list[float]] = field(
        default_factory=lambda: {"request": [], "interim": [], "final": []}
    )
    errors: Counter[str] = field(default_factory=Counter)
    audio_seconds: dict[str, float] = field(default_factory=lambda: {"requests": 0, "streams": 0})
    compared: int = 0
    changed: int = 0
    wall_seconds: float = 0
    cpu_share: float = 0
    own_delays: list[float] = field(default_factory=list)
    """How late this process's own timers fired."""


class Traffic:
    """Share `index` of `shares`."""

    def __init__(self, plan: Plan, clips: Sequence[Clip], index: int, shares: int) -> None:
        self._plan = plan
        self._clips = clips
        self._index, self._shares = index, shares
        self._tally = Tally()
        self._clients: list[AsyncClient] = []
        self._calls = asyncio.TaskGroup()
        self._next_clips = itertools.count(index, shares)
        self._start = self._end = 0.0

    async def send(self) -> Tally:
        plan = self._plan
        async with AsyncExitStack() as stack:
            callers = plan.concurrency + plan.streams + plan.rate
            for _ in range(min(_CONNECTIONS, math.ceil(callers / self._shares))):
                self._clients.append(
                    await stack.enter_async_context(AsyncClient(plan.server, plan.credentials))
                )
            await asyncio.gather(
                *(client.models() for client in self._clients), return_exceptions=True
            )
            self._start, cpu_started = time.monotonic(), time.process_time()
            self._end = self._start + plan.seconds
            async with self._calls:
                self._spawn(self._watch_own_delay())
                self._spawn(self._fixed_rate())
                for caller in range(self._index, plan.concurrency, self._shares):
                    self._spawn(self._closed_loop(caller))
                for speaker in range(self._index, plan.streams, self._shares):
                    self._spawn(self._keep_talking(speaker))
            self._tally.wall_seconds = time.monotonic() - self._start
            self._tally.cpu_share = (time.process_time() - cpu_started) / self._tally.wall_seconds
        return self._tally

    async def _closed_loop(self, caller: int) -> None:
        while (now := time.monotonic()) < self._end:
            if not await self._request(caller, now):
                await asyncio.sleep(_RETRY_SECONDS)

    async def _fixed_rate(self) -> None:
        for number in range(
            self._index, math.ceil(self._plan.rate * self._plan.seconds), self._shares
        ):
            due = self._start + number / self._plan.rate
            await asyncio.sleep(due - time.monotonic())
            self._spawn(self._request(number, due))

    async def _request(self, caller: int, due: float) -> bool:
        clip = self._clips[next(self._next_clips) % len(self._clips)]
        with self._counting_errors():
            transcript = await self._client(caller).recognize(
                clip.file, self._plan.file_config, timeout=_PATIENCE_SECONDS + clip.seconds
            )
            self._tally.latencies["request"].append(time.monotonic() - due)
            self._tally.audio_seconds["requests"] += transcript.audio_seconds
            self._compare(transcript.text, clip.text_alone)
            return True
        return False

    async def _keep_talking(self, speaker: int) -> None:
        """Each clip starts on time, even if the server is still busy with the one before."""
        due = self._start + speaker * _GOLDEN % 1 * min(_STAGGER_SECONDS, self._plan.seconds / 4)
        end = due + self._plan.seconds
        for number in itertools.count(speaker):
            if due >= end:
                return
            await asyncio.sleep(due - time.monotonic())
            clip = self._clips[number % len(self._clips)]
            self._spawn(self._stream(speaker, clip, due, end))
            due += clip.seconds

    async def _stream(self, speaker: int, clip: Clip, started: float, end: float) -> None:
        plan, tally = self._plan, self._tally
        pcm = clip.pcm[: 2 * int((end - started) * BYTES_PER_SECOND / 2)]
        seconds, packet_seconds = len(pcm) / BYTES_PER_SECOND, plan.packet_ms / 1000

        async def whole() -> AsyncIterator[bytes]:
            yield pcm

        finals = []
        with self._counting_errors():
            async with asyncio.timeout(seconds + _PATIENCE_SECONDS):
                packets = paced(whole(), RawFormat(), plan.packet_ms, started)
                async for update in self._client(speaker).stream(
                    packets, plan.stream_config, plan.live
                ):
                    packet = math.ceil(update.processed_seconds / packet_seconds - 1e-6)
                    latency = time.monotonic() - started - min(packet * packet_seconds, seconds)
                    tally.latencies["final" if update.is_final else "interim"].append(latency)
                    finals += [update.segment.text] if update.is_final else []
            tally.audio_seconds["streams"] += seconds
            if len(pcm) == len(clip.pcm):
                self._compare("\n".join(finals), clip.live_text_alone)

    async def _watch_own_delay(self) -> None:
        while (before := time.monotonic()) < self._end:
            await asyncio.sleep(_TICK_SECONDS)
            self._tally.own_delays.append(time.monotonic() - before - _TICK_SECONDS)

    def _client(self, number: int) -> AsyncClient:
        return self._clients[number // self._shares % len(self._clients)]

    def _spawn(self, work: Coroutine[None, None, object]) -> None:
        self._calls.create_task(work)

    def _compare(self, text: str, alone: str) -> None:
        self._tally.compared += 1
        self._tally.changed += text != alone

    @contextmanager
    def _counting_errors(self) -> Iterator[None]:
        try:
            yield
        except ParaserveError as error:
            self._tally.errors[error.status] += 1
        except TimeoutError:
            self._tally.errors["DEADLINE_EXCEEDED"] += 1
