"""Seeded crowds of live streams, with random packets, refusals, reconfigures, cancels and a drain.

Whatever happens, nothing stays held, and each stream's results are those that it gets alone.
"""

import asyncio
import itertools
import os
import random
from contextlib import aclosing, closing
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from paraserve.engine.engine import Engine
from paraserve.engine.slots import Slots
from paraserve.errors import OverloadedError, UnavailableError
from paraserve.limits.counters import SharedCounters
from paraserve.limits.lease import Lease
from paraserve.messages.description import ModelKind
from paraserve.messages.jobs import Chunk
from paraserve.metrics import Metrics
from paraserve.recognition.live import track
from paraserve.recognition.service import Service
from paraserve.settings import Limits
from paraserve.types import Config, Finalise, Hotword, LiveOptions, RawFormat, Reconfigure
from support import RATE, TEXTS, chords, clip, pcm, silence

SEEDS = range(int(os.environ.get("LIVE_SEEDS", "4")))
FATES = ["finishes"] * 3 + ["is refused a job", "is cancelled", "sends a bad option", "is drained"]
REQUESTS = [
    Finalise(),
    Reconfigure(end_silence_ms=200),
    Reconfigure(max_sentence_ms=1000),
    Reconfigure([Hotword("北京"), Hotword("饕餮")]),
    Reconfigure([]),
]


class RefusingEngine:
    """The real engine, but for the refusals that it is told to give."""

    def __init__(self, engine, descriptions):
        self.descriptions = descriptions
        self.cancel = engine.cancel
        self.jobs_until_refusal = {}
        """By lease."""
        self.open_streams = set()
        self._engine = engine

    def submit(self, job, reply):
        if job.request in self.jobs_until_refusal:
            self.jobs_until_refusal[job.request] -= 1
            if self.jobs_until_refusal[job.request] in (0, -1):
                reply(OverloadedError("No room for this job."), 0)
                return
        if isinstance(job.work, Chunk):
            self.open_streams.add(job.work.stream)
        self._engine.submit(job, reply)

    def end_stream(self, stream):
        self.open_streams.discard(stream)
        self._engine.end_stream(stream)


class Speaker:
    """One stream, which is given each packet when the test says so."""

    def __init__(self, service, config, options):
        self.config, self.options = config, options
        self.sent, self.updates = [], []
        self.lease = self.error = None
        self._inbox = asyncio.Queue()
        self._is_waiting = asyncio.Event()
        self.task = asyncio.create_task(self._run(service))
        self.task.add_done_callback(lambda _: self._is_waiting.set())

    def send(self, packet):
        """None ends the audio."""
        if not self.task.done():
            self._is_waiting.clear()
            self.sent.append(packet)
            self._inbox.put_nowait(packet)

    async def settle(self):
        """Until it wants another packet, or has ended."""
        await self._is_waiting.wait()

    async def _packets(self):
        while True:
            if self._inbox.empty():
                self._is_waiting.set()
            packet = await self.lease.read(self._inbox.get())
            if packet is None:
                return
            yield packet

    async def _run(self, service):
        with service.open_call() as recognizer:
            self.lease = recognizer.lease
            updates = recognizer.stream(self._packets(), self.config, self.options)
            try:
                async with aclosing(updates):
                    async for update in updates:
                        if update.is_final or update.event:
                            self.updates.append(update)
            except Exception as error:
                self.error = error
            finally:
                # A socket's lease outlives its streams, so each must free its own.
                budgets = self.lease.budgets
                self.left_held = self.lease.held(budgets.streams) + self.lease.held(budgets.memory)


def random_audio(rng):
    parts = []
    for _ in range(2):
        speech = clip(rng.choice(sorted(TEXTS)))[: rng.randint(RATE, 2 * RATE)]
        parts += [speech, rng.choice([silence(0.1), silence(0.9), chords(1)])]
    return np.concatenate(parts)


def random_script(rng, channels, fate):
    """Packets of any size, even inside a sample, with requests among them."""
    tracks = [random_audio(rng) for _ in range(channels)]
    length = min(map(len, tracks))
    data = pcm(np.stack([each[:length] for each in tracks], axis=1))
    cuts = sorted(rng.sample(range(len(data)), rng.choice([4, 20, 60])))
    script = [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]
    for request in rng.sample(REQUESTS, rng.randint(0, 3)):
        script.insert(rng.randint(0, len(script)), request)
    if fate in ("finishes", "is refused a job"):
        return [*script, None]
    script = script[: rng.randint(len(script) // 2, len(script))]
    return [*script, Reconfigure(end_silence_ms=1)] if fate == "sends a bad option" else script


async def run_crowd(rng, service, engine):
    """Gives each speaker with its fate. The first has two channels."""
    models = [each.name for each in engine.descriptions if each.transcribes]
    crowd, scripts = {}, {}
    for index, fate in enumerate([*rng.sample(FATES, len(FATES)), "finishes"]):
        channels = 1 if index else 2
        raw = RawFormat(channels=channels)
        config = Config(models[index % len(models)], raw, True, separate_channels=True)
        interims, events = rng.random() < 0.7, rng.random() < 0.5
        options = LiveOptions(interims, rng.choice([300, 600]), rng.choice([1500, 20_000]), events)
        speaker = Speaker(service, config, options)
        crowd[speaker], scripts[speaker] = fate, random_script(rng, channels, fate)
        await speaker.settle()
        if fate == "is refused a job":
            engine.jobs_until_refusal[speaker.lease.id] = rng.randint(1, 8)

    while scripts:
        turn = rng.sample(list(scripts), rng.randint(1, len(scripts)))
        for speaker in turn:
            speaker.send(scripts[speaker].pop(0))
        for speaker in (each for each in turn if not scripts[each]):
            del scripts[speaker]
            if crowd[speaker] == "is cancelled":
                for _ in range(rng.randint(0, 20)):
                    await asyncio.sleep(0)
                speaker.task.cancel()
        for speaker in turn:
            await speaker.settle()
    for lease in service.limiter.leases:
        lease.end(UnavailableError("The server is stopping."))
    await asyncio.wait([speaker.task for speaker in crowd])
    return crowd


async def run_alone(service, speaker):
    """What the speaker sent, with the audio between its requests in one packet each."""
    alone = Speaker(service, speaker.config, speaker.options)
    for is_audio, group in itertools.groupby(speaker.sent, lambda each: isinstance(each, bytes)):
        for packet in [b"".join(group)] if is_audio else group:
            alone.send(packet)
    alone.send(None)
    await alone.task
    return alone


async def check_seed(real_engine, seed):
    rng = random.Random(seed)
    # One crowd in four has no streaming model, so its interims come from the offline one.
    absent = ModelKind.STREAMING if seed % 4 == 3 else None
    models = [each for each in real_engine.descriptions if each.kind is not absent]
    engine = RefusingEngine(real_engine, models)
    # The crowd has two channels more than there are fates, so some may be refused.
    limits = Limits(streams=len(FATES) + rng.randint(0, 2))
    with closing(Service(engine, limits, SharedCounters(), Metrics())) as service:
        with mock.patch.object(track, "gains_from_early_finals", is_offline):
            crowd = await run_crowd(rng, service, engine)

        held = [budget.used for budget in service.limiter.budgets]
        held += [speaker.left_held for speaker in crowd]
        assert not any(held), "A budget leaked."
        assert not engine.open_streams, "A model's state leaked."
        assert asyncio.all_tasks() == {asyncio.current_task()}, "A task leaked."

        for speaker, fate in crowd.items():
            alone = await run_alone(service, speaker)
            assert_as_if_alone(speaker, alone, f"A stream that {fate} differs from itself alone.")


def assert_as_if_alone(speaker, alone, message):
    heard = speaker.updates
    if speaker.task.cancelled() or isinstance(speaker.error, OverloadedError):
        # It ended early, so only what was decided before its end can be compared.
        end = max((each.processed_seconds for each in heard), default=0)
        heard = [*itertools.takewhile(lambda each: each.processed_seconds < end, heard)]
        assert heard == alone.updates[: len(heard)], message
    else:
        assert heard == alone.updates, message
        was_drained = speaker.sent[-1] is not None and alone.error is None
        assert type(speaker.error) is (UnavailableError if was_drained else type(alone.error)), (
            message
        )


def is_offline(model):
    return model.kind is not ModelKind.STREAMING


@pytest.fixture(scope="module")
def engine(options):
    settings = replace(options, threads=2, warm_up=False)
    with closing(Engine(["demo", "demo-streaming"], settings)) as running:
        yield running


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_stays_held_and_every_stream_equals_itself_alone(engine, seed):
    asyncio.run(check_seed(engine, seed))


def test_a_planted_leak_of_a_budget_is_found(engine):
    with mock.patch.object(Lease, "close"), pytest.raises(AssertionError, match="budget leaked"):
        asyncio.run(check_seed(engine, 0))


def test_a_planted_dependence_on_a_neighbour_is_found(engine):
    real_start = Slots.start_chunk

    def share_one_slot(slots, chunk):
        real_start(slots, chunk)
        return 100

    with (
        mock.patch.object(Slots, "start_chunk", share_one_slot),
        pytest.raises(AssertionError, match="differs from itself alone"),
    ):
        asyncio.run(check_seed(engine, 0))
