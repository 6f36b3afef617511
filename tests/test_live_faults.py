"""Live streams that break off, or whose work is refused, fails or falls behind."""

import asyncio
import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from paraserve.engine import runner
from paraserve.engine.engine import Engine
from paraserve.engine.slots import Slots
from paraserve.errors import IdleError, OverloadedError, UnavailableError
from paraserve.messages.jobs import Chunk, Priority, Sound
from paraserve.messages.windows import CENTRE_FRAMES, FIRST_FRAME
from paraserve.recognition.live import pace, track
from paraserve.recognition.live.interims import StreamingInterimDecoder
from paraserve.recognition.model_client import ModelClient
from paraserve.recognition.transcriber import Transcriber
from paraserve.serving.local import open_service
from paraserve.types import Config, Finalise, LiveOptions, RawFormat
from support import RATE, TEXTS, clip, encoded, packets, pcm, silence, with_pauses

RAW = Config(raw=RawFormat())


@pytest.fixture(scope="module")
def service(options):
    with open_service(["demo", "demo-streaming"], replace(options, threads=1)) as opened:
        yield opened


def run_stream(service, sent, config, options=LiveOptions()):
    """Gives the finals and the error. An error in `sent` is raised in place of a packet."""
    finals = []

    async def source():
        for packet in sent:
            if isinstance(packet, Exception):
                raise packet
            yield packet

    async def main():
        with service.open_call() as recognizer:
            async for update in recognizer.stream(source(), config, options):
                if update.is_final:
                    finals.append(update)

    try:
        asyncio.run(main())
    except Exception as error:
        return finals, error
    return finals, None


@pytest.mark.parametrize("ending", [UnavailableError("A drain."), IdleError("Idle.")])
@pytest.mark.parametrize("container", ["WAV", "FLAC", "MP3", "OGG"])
def test_a_stream_that_breaks_off_gets_the_finals_for_all_that_was_read(service, container, ending):
    sent = packets(encoded(clip("tuhao")[:-3900], format=container), 4000)
    expected, _ = run_stream(service, sent, Config())
    assert [each.segment.text for each in expected] == [TEXTS["tuhao"]]
    assert run_stream(service, [*sent, ending], Config()) == (expected, ending)


def test_a_channel_that_is_refused_its_state_inherits_nothing_from_its_neighbour(options):
    second = clip("tuhao")[: 2 * RATE]
    mono = Config("demo-streaming", RawFormat(), word_times=True)
    stereo = replace(mono, raw=RawFormat(channels=2), separate_channels=True)
    with (
        mock.patch.object(runner, "Slots", lambda slots: Slots(slots[:1])),
        open_service(["demo-streaming"], replace(options, vad="off", warm_up=False)) as service,
    ):
        for name in ("beijing", "window"):
            first = clip(name)[: 2 * RATE]
            finals, error = run_stream(service, [pcm(np.stack([first, second], axis=1))], stereo)
            assert isinstance(error, OverloadedError)
            (final,) = (each for each in finals if each.segment.channel == 2)
            heard = second[: round(final.processed_seconds * RATE)]
            (alone,), _ = run_stream(service, [pcm(heard)], mono)
            assert replace(final.segment, channel=0) == alone.segment


@pytest.mark.parametrize("refused", [Sound, Chunk])
@pytest.mark.parametrize("model", ["demo", "demo-streaming"])
def test_a_refused_job_ends_the_stream_as_if_its_audio_had_ended(service, model, refused):
    samples, real_submit, seen = clip("tuhao"), Engine.submit, itertools.count()
    config = Config(model, RawFormat(), word_times=True)

    def submit(engine, job, reply):
        if isinstance(job.work, refused) and next(seen) == 3:
            reply(OverloadedError("No room."), 0)
        else:
            real_submit(engine, job, reply)

    with mock.patch.object(Engine, "submit", submit):
        (final,), error = run_stream(service, [pcm(samples)], config)
    assert isinstance(error, OverloadedError)
    heard = samples[: round(final.processed_seconds * RATE)]
    assert run_stream(service, [pcm(heard)], config) == ([final], None)


def test_a_channel_that_loses_a_sentence_gives_no_later_final_and_its_neighbour_does(service):
    stereo = np.stack([with_pauses(["tuhao"]), np.append(silence(1), clip("tuhao"))], axis=1)
    config = Config("demo-streaming", RawFormat(channels=2), separate_channels=True)
    real_finish, calls = StreamingInterimDecoder.finish, itertools.count()

    async def finish(*arguments):
        if next(calls) == 0:
            raise OverloadedError("No room.")
        return await real_finish(*arguments)

    with mock.patch.object(StreamingInterimDecoder, "finish", finish):
        options = LiveOptions(max_sentence_ms=3000)
        finals, error = run_stream(service, [pcm(stereo)], config, options)
    assert isinstance(error, OverloadedError)
    assert [(each.segment.channel, each.ended_by) for each in finals] == [(2, "end")]


def chunk(stream, number):
    return Chunk(stream, FIRST_FRAME + number * CENTRE_FRAMES, np.zeros(0, np.float32), False)


def test_a_chunk_runs_only_on_the_state_that_the_chunk_before_it_left():
    slots = Slots(range(1))
    with pytest.raises(UnavailableError):  # Its first chunk was refused, or ran on another engine.
        slots.start_chunk(chunk(1, 1))

    slots.start_chunk(chunk(1, 0))
    slots.finish_chunk(1, succeeded=False)
    with pytest.raises(UnavailableError):
        slots.start_chunk(chunk(1, 1))

    slots.start_chunk(chunk(1, 0))
    slots.finish_chunk(1, succeeded=True)
    with pytest.raises(UnavailableError):
        slots.start_chunk(chunk(1, 2))

    slots.start_chunk(chunk(1, 1))
    slots.finish_chunk(1, succeeded=False)
    with pytest.raises(UnavailableError):  # It may have moved the state before it failed.
        slots.start_chunk(chunk(1, 1))


def priorities_at_pace(service, seconds_per_packet):
    """The lease's priority after a backlog of 15 s, and after each packet of 0.1 s that follows."""
    clock, priorities = mock.Mock(), []
    clock.monotonic.return_value = 0

    async def source(lease):
        yield pcm(silence(15))
        for _ in range(100):
            priorities.append(lease.priority)
            clock.monotonic.return_value += seconds_per_packet
            yield pcm(silence(0.1))

    async def main():
        with service.open_call() as recognizer:
            sent = source(recognizer.lease)
            assert not [_ async for _ in recognizer.stream(sent, RAW, LiveOptions())]

    with mock.patch.object(pace, "time", clock):
        asyncio.run(main())
    return priorities


def test_a_stream_is_live_again_soon_after_its_backlog(service):
    priorities = priorities_at_pace(service, 0.1)
    assert priorities[0] is Priority.FILE
    assert set(priorities[30:]) == {Priority.LIVE}


def test_a_stream_at_twice_real_time_stays_a_recording(service):
    assert set(priorities_at_pace(service, 0.05)) == {Priority.FILE}


@pytest.mark.parametrize("failing", ["final", "early final", "interim"])
def test_a_fault_in_any_task_ends_the_stream_with_that_fault(options, failing):
    fault, real_decode = ZeroDivisionError(), ModelClient.decode
    sent = [pcm(with_pauses(["tuhao"]))]

    async def decode(*arguments, optional=False, **named):
        if optional == (failing != "final"):
            raise fault
        return await real_decode(*arguments, optional=optional, **named)

    with (
        open_service(["demo"], replace(options, warm_up=False)) as service,
        mock.patch.object(ModelClient, "decode", decode),
        mock.patch.object(track, "gains_from_early_finals", return_value=failing == "early final"),
    ):
        assert run_stream(service, sent, RAW, LiveOptions(failing == "interim")) == ([], fault)


def test_a_failed_final_leaves_the_finals_before_it(service):
    fault, real_decode, second_failed = ZeroDivisionError(), ModelClient.decode, asyncio.Event()
    first, second = clip("hello")[:RATE], clip("tuhao")

    async def decode(model, samples, *arguments, **named):
        if len(samples) > 2 * RATE:
            second_failed.set()
            raise fault
        await second_failed.wait()
        return await real_decode(model, samples, *arguments, **named)

    with mock.patch.object(ModelClient, "decode", decode):
        finals, error = run_stream(service, [pcm(first), Finalise(), pcm(second)], RAW)
    assert ([each.ended_by for each in finals], error) == (["request"], fault)


def test_a_final_that_is_cancelled_ends_its_stream_with_an_error(service):
    real_transcribe = Transcriber.transcribe

    async def transcribe(self, piece, *arguments, **options):
        if piece.positions[0] > RATE:
            raise asyncio.CancelledError
        return await real_transcribe(self, piece, *arguments, **options)

    with mock.patch.object(Transcriber, "transcribe", transcribe):
        finals, error = run_stream(service, [encoded(with_pauses(["tuhao"] * 2))], Config())
    assert [each.segment.text for each in finals] == [TEXTS["tuhao"]]
    assert isinstance(error, UnavailableError)
