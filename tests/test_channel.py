"""The way between workers and an engine in another process: its messages and its table."""

import asyncio
import itertools
import os
import socket
import sys
from contextlib import closing
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paraserve.engine.engine import Engine
from paraserve.engine.host import EngineHost
from paraserve.engine.remote import RemoteEngine
from paraserve.engine.table import Table, create_table, read_table
from paraserve.errors import UnavailableError
from paraserve.messages.jobs import Chunk, Job, Priority, Sentence, Sound, Utterance
from paraserve.messages.windows import FIRST_FRAME
from paraserve.models.paraformer.offline import OfflineParaformer
from support import RATE, all_speech, clip, held_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

ids = itertools.count()


@pytest.fixture(scope="module")
def engine(options):
    settings = replace(options, threads=1, batch_size=16)
    with closing(Engine(["demo", "demo-streaming", "demo-punct"], settings)) as running:
        yield running


async def connect(host):
    mine, theirs = socket.socketpair()
    await host.accept(theirs)
    await (worker := RemoteEngine(lambda: None)).connect(mine)
    return worker


def ask(port, model, work):
    """The job's id, and its outcome to come."""
    loop = asyncio.get_running_loop()
    result, job = loop.create_future(), Job(next(ids), model, work, Priority.FILE)
    port.submit(job, lambda outcome, _: loop.call_soon_threadsafe(result.set_result, outcome))
    return job.id, result


def assert_same(one, other):
    np.testing.assert_equal(vars(one), vars(other))


async def until(check):
    async with asyncio.timeout(60):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def test_every_kind_of_work_gives_the_same_across_the_channel(engine):
    speech, gains = all_speech(), np.ones(20, np.float32)
    vad = engine.descriptions[-1].name

    def works():
        yield "demo", Utterance(speech[: 30 * RATE], word_times=True)
        yield "demo", Utterance(speech[:RATE:2])
        yield "demo-punct", Sentence(["hello", "world"])
        yield vad, Sound(speech[:10_304], gains)
        yield vad, Sound(speech[:10_304], gains, speech[9000:9256])
        # Enough at once for the engine to read only at its ticks.
        for start in range(0, 100 * 3000, 3000):
            yield "demo-streaming", Chunk(next(ids), FIRST_FRAME, speech[start:][:9000], True)

    async def main():
        worker = await connect(EngineHost(engine))
        here = await asyncio.gather(*(ask(engine, *each)[1] for each in works()))
        there = await asyncio.gather(*(ask(worker, *each)[1] for each in works()))
        for one, other in zip(here, there, strict=True):
            assert_same(one, other)
        assert len((await ask(worker, "demo", Utterance(clip("hello")))[1]).ids)

    asyncio.run(main())


def test_a_reused_slot_shows_nothing_of_its_last_caller(engine):
    short = Utterance(clip("tuhao")[:17_000])

    async def main():
        worker = await connect(EngineHost(engine))
        await ask(worker, "demo", Utterance(np.full(32_000, np.nan, np.float32)))[1]
        assert_same(await ask(worker, "demo", short)[1], await ask(engine, "demo", short)[1])
        assert len(worker._table._sizes) == 1

    asyncio.run(main())


def test_a_cancelled_job_keeps_its_slot_until_the_engine_has_done_with_it(engine):
    async def main():
        worker = await connect(EngineHost(engine))
        with held_model(OfflineParaformer) as go:
            running, late = ask(worker, "demo", Utterance(clip("tuhao")))
            await until(lambda: go.runs)
            waiting, dropped = ask(worker, "demo", Utterance(clip("tuhao")))
            worker.cancel(running)
            worker.cancel(waiting)
            assert await dropped is None
            others = [ask(worker, "demo", Utterance(0 * clip("tuhao")))[1] for _ in range(3)]
        assert_same(await late, await ask(engine, "demo", Utterance(clip("tuhao")))[1])
        await asyncio.gather(*others)
        assert not worker._jobs

    asyncio.run(main())


def test_a_worker_that_dies_mid_write_harms_no_other(engine):
    work = Utterance(clip("beijing"))

    async def main():
        host = EngineHost(engine)
        dying, other = await connect(host), await connect(host)
        with held_model(OfflineParaformer) as go:
            ask(dying, "demo", work)
            await until(lambda: go.runs)
            _, result = ask(other, "demo", work)
            ask(dying, "demo", work)
            await until(lambda: engine.depths().total() == 2)
            dying._table._samples[: 1 << 20] = np.nan
            dying._channel.transport.write((1000).to_bytes(8, sys.byteorder) + b"half a message")
            dying._channel.transport.close()
            await until(lambda: engine.depths().total() == len(host.workers) == 1)
        assert_same(await result, await ask(engine, "demo", work)[1])

    with mock.patch("paraserve.engine.scheduler.log"):
        asyncio.run(main())


def test_a_job_that_cannot_be_queued_ends_the_engine(engine):
    async def main():
        host = EngineHost(engine)
        ask(await connect(host), "no such model", Utterance(clip("tuhao")))
        await asyncio.wait_for(host.until_failure(), 60)

    with pytest.raises(KeyError):
        asyncio.run(main())


def test_jobs_whose_messages_cannot_be_sent_fail(engine, caplog):
    async def main():
        worker = await connect(EngineHost(engine))
        with mock.patch("pickle.dumps", side_effect=MemoryError):
            _, outcome = ask(worker, "demo", Utterance(clip("tuhao")))
            return await asyncio.wait_for(outcome, 60)

    assert isinstance(asyncio.run(main()), UnavailableError)
    assert "MemoryError" in caplog.text


def test_a_worker_that_gets_no_table_does_not_start(engine):
    def with_no_free_descriptor(connection, size, _):
        return connection.recv(size), [], socket.MSG_CTRUNC, None

    async def main():
        await connect(EngineHost(engine))

    with (
        mock.patch.object(socket, "recv_fds", with_no_free_descriptor),
        pytest.raises(UnavailableError, match="descriptor"),
    ):
        asyncio.run(main())


@given(st.lists(st.integers(0, 30 * RATE) | st.none(), max_size=60))
def test_slots_never_overlap_and_free_ones_keep_little_memory(steps):
    table, held = Table(descriptor := create_table()), []
    seen = read_table(descriptor)
    for number, length in enumerate([*steps, *[None] * len(steps)]):
        if length is not None:
            held.append((number, *table.put([np.full(length, number, np.float32)])))
        elif held:
            value, start, end = held.pop(number % len(held))
            assert (seen[start:end] == value).all()
            table.free(start)
    assert os.fstat(descriptor).st_blocks * 512 <= 16 << 20
    os.close(descriptor)
