import math
import queue
import threading
from contextlib import closing
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from paraserve.engine import scheduler
from paraserve.engine.engine import Engine
from paraserve.engine.queues import Queues, Task
from paraserve.engine.runner import ModelRunner
from paraserve.engine.scheduler import Scheduler
from paraserve.engine.slots import Slots
from paraserve.errors import InferenceError, OverloadedError
from paraserve.messages.jobs import Chunk, Job, Priority, Utterance
from paraserve.messages.windows import FIRST_FRAME
from support import clip, eventually


class Runner:
    name = "model"
    one_at_a_time = False

    def __init__(self, run=list, max_items=4, max_frames=400, bucketed=False):
        self.run, self.max_items, self.max_frames, self.bucketed = (
            run,
            max_items,
            max_frames,
            bucketed,
        )

    def work(self, frames):
        return frames

    def padded_frames(self, frames):
        return -(-frames // 10) * 10


def queues_of(runner, *tasks, threads=1):
    queues = Queues(threads)
    for number, (priority, frames) in enumerate(tasks):
        queues.add(Task(number, runner, priority, frames, number, print, number / 1000))
    return queues


def drain(queues, now):
    batches = []
    while batch := queues.take(now):
        batches.append([task.id for task in batch])
        queues.finished(batch, now, now + 1)
        now += 1
    return batches


def test_batches_respect_the_limits_on_items_and_frames():
    queues = queues_of(
        Runner(), *[(Priority.FILE, frames) for frames in (5, 5, 5, 5, 5, 200, 9, 900)]
    )
    assert drain(queues, 0) == [[0, 1, 2, 3], [4, 5], [6], [7]]


def test_bucketed_items_share_a_batch_only_with_their_own_bucket():
    queues = queues_of(
        Runner(bucketed=True), *[(Priority.FILE, frames) for frames in (5, 15, 10, 11)]
    )
    assert drain(queues, 0) == [[0, 2], [1, 3]]


def test_live_work_goes_first_but_files_keep_a_share():
    tasks = [(Priority.FILE, 5)] * 3 + [(Priority.LIVE, 5)] * 6
    order = [batch[0] for batch in drain(queues_of(Runner(max_items=1), *tasks), 0)]
    assert order == [0, 3, 4, 5, 6, 1, 7, 8, 2]


def test_urgent_tasks_go_first_and_others_fill_their_batch():
    queues, shared = Queues(1), Runner(max_items=3)
    for number in range(6):
        queues.add(Task(number, shared, Priority.LIVE, 5, number, print, number, number >= 4))
    assert drain(queues, 9) == [[4, 5, 0], [1, 2, 3]]


def test_on_a_gpu_chunks_wait_for_the_running_batch_unless_they_fill_another():
    runner = Runner()
    runner.one_at_a_time = True
    queues = queues_of(runner, *[(Priority.LIVE, 5)] * 11, threads=3)
    first, second, none = (queues.take(0) for _ in range(3))
    assert (len(first), len(second), none) == (4, 4, [])
    for batch in (first, second):
        queues.finished(batch, 0, 1)
    assert len(queues.take(1)) == 3


def test_while_streams_are_open_files_run_short_and_leave_a_thread_free():
    queues = queues_of(Runner(), (Priority.LIVE, 5), *[(Priority.FILE, 50)] * 8, threads=2)
    assert [len(queues.take(1)) for _ in range(3)] == [2, 1, 0]
    assert len(queues.take(5)) == 4


class Rig:
    """A scheduler whose one thread is held up by a first task until `release`."""

    def __init__(self):
        self.batches, self.outcomes = [], queue.Queue()
        self._started, self._go = threading.Event(), threading.Event()
        self._runner, self.scheduler = Runner(self._run), Scheduler(1, lambda _: None)
        self.submit("first")
        assert self._started.wait(60)

    def _run(self, items, alone):
        self.batches.append(items)
        self._started.set()
        self._go.wait(60)
        if "poison" in items:
            raise MemoryError
        return [item.upper() for item in items]

    def submit(self, item, priority=Priority.FILE):
        def done(outcome, _):
            self.outcomes.put((item, outcome))

        self.scheduler.submit(Task(hash(item), self._runner, priority, 1, item, done, 0))

    def release(self, count):
        self._go.set()
        return dict(self.outcomes.get(timeout=60) for _ in range(count))


@pytest.fixture
def rig():
    rig = Rig()
    with closing(rig.scheduler):
        yield rig


def test_an_idle_thread_starts_at_once_and_batches_form_behind_it(rig):
    for item in "abc":
        rig.submit(item)
    rig.scheduler.cancel(hash("b"))
    assert rig.scheduler.depths() == {("model", Priority.FILE): 2}
    assert rig.release(4) == {"first": "FIRST", "a": "A", "b": None, "c": "C"}
    assert rig.batches == [["first"], ["a", "c"]]


def test_one_bad_item_fails_alone(rig):
    for item in ("a", "poison", "c"):
        rig.submit(item)
    outcomes = rig.release(4)
    assert isinstance(outcomes.pop("poison"), InferenceError)
    assert outcomes == {"first": "FIRST", "a": "A", "c": "C"}


def test_spare_work_is_refused_unless_it_can_start_at_once(rig):
    rig.submit("late", Priority.SPARE)
    assert isinstance(rig.release(2)["late"], OverloadedError)
    rig.submit("spare", Priority.SPARE)
    assert rig.release(1) == {"spare": "SPARE"}


def test_the_scheduler_rests_once_after_its_work_and_not_during_it():
    events, quick_is_done = queue.Queue(), threading.Event()

    def let_an_idle_thread_look_for_work():
        looks = take.call_count
        eventually(lambda: take.call_count >= looks + 2)

    def run(items, alone):
        if items == ["slow"]:
            quick_is_done.wait(60)
            let_an_idle_thread_look_for_work()
        events.put(*items)
        return items

    def finished(*_):
        quick_is_done.set()

    with (
        mock.patch.object(scheduler, "_IDLE_SECONDS", 0),
        mock.patch.object(scheduler, "_RECHECK_SECONDS", 0.01),
        mock.patch.object(Queues, "take", autospec=True, side_effect=Queues.take) as take,
        closing(Scheduler(2, lambda _: None, lambda: events.put("rest"))) as running,
    ):
        single = Runner(run, max_items=1)
        for number, item in enumerate(("slow", "quick")):
            running.submit(Task(number, single, Priority.FILE, 1, item, finished, 0))
        assert [events.get(timeout=60) for _ in range(3)] == ["quick", "slow", "rest"]
        eventually(lambda: running._rest_due == math.inf)
    assert events.empty()


def test_an_utterance_spread_over_the_cores_gives_the_same_scores(load, options):
    runner = ModelRunner(load("demo", "int8"), options, threads=2)
    items = [Utterance(clip("beijing"))]
    (on_one_core,) = runner.run(items, alone=False)
    (spread,) = runner.run(items, alone=True)
    np.testing.assert_array_equal(spread.scores, on_one_core.scores)


def test_a_job_disturbs_only_the_scheduler_that_runs_it(options):
    job = Job(1, "demo", Utterance(clip("beijing")), Priority.FILE)
    with (
        closing(Engine(["demo"], replace(options, warm_up=False))) as engine,
        mock.patch.object(Scheduler, "submit") as submit,
    ):
        engine.submit(job, print)
    assert [len(call.args) for call in submit.call_args_list] == [1]


def test_a_slot_is_not_reused_while_its_last_chunk_runs():
    first, second = (Chunk(stream, FIRST_FRAME, clip("hello"), False) for stream in (1, 2))
    slots = Slots(range(1))
    slot = slots.start_chunk(first)
    slots.end(1)
    with pytest.raises(OverloadedError):
        slots.start_chunk(second)
    slots.finish_chunk(1, succeeded=True)
    assert slots.start_chunk(second) == slot
