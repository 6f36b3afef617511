"""`jobs.EnginePort` across a process boundary: both ends."""

import socket
import time
from collections.abc import Callable, Sequence
from functools import partial

from paraserve import threads
from paraserve.cluster.channel import Channel
from paraserve.errors import UnavailableError
from paraserve.jobs import Chunk, EnginePort, Job, ModelCard, Outcome

_RETRY_SECONDS = 0.05
_LOST = "The engine stopped and is being replaced; retry shortly."


class RemoteEngine:
    def __init__(self, path: str, on_loss: Callable[[], None]) -> None:
        """Waits until the engine at `path` has loaded its models."""
        connection = socket.socket(socket.AF_UNIX)
        while connection.connect_ex(path):
            time.sleep(_RETRY_SECONDS)
        self._channel = Channel(connection)
        self._messages = iter(self._channel)
        self._replies: dict[int, Callable[[Outcome], None]] = {}
        self._lost = False
        self.cards: Sequence[ModelCard] = next(self._messages)
        threads.start("channel", self._receive, on_loss)

    def submit(self, job: Job, reply: Callable[[Outcome], None]) -> None:
        self._replies[job.id] = reply
        self._channel.send(("submit", job))
        if self._lost:
            self._deliver(job.id, UnavailableError(_LOST))

    def cancel(self, job_id: int) -> None:
        self._replies.pop(job_id, None)
        self._channel.send(("cancel", job_id))

    def end_stream(self, stream: int) -> None:
        self._channel.send(("end_stream", stream))

    def _deliver(self, job_id: int, outcome: Outcome) -> None:
        if reply := self._replies.pop(job_id, None):
            reply(outcome)

    def _receive(self, on_loss: Callable[[], None]) -> None:
        for job_id, outcome in self._messages:
            self._deliver(job_id, outcome)
        self._lost = True
        for job_id in list(self._replies):
            self._deliver(job_id, UnavailableError(_LOST))
        on_loss()


def serve_worker(engine: EnginePort, connection: socket.socket) -> None:
    """Returns when the worker has gone, and what it left behind is released."""
    channel = Channel(connection)
    jobs: set[int] = set()
    streams: set[int] = set()

    def reply(job_id: int, outcome: Outcome) -> None:
        jobs.discard(job_id)
        channel.send((job_id, outcome))

    channel.send(engine.cards)
    for kind, subject in channel:
        if kind == "submit":
            jobs.add(subject.id)
            if isinstance(subject.work, Chunk):
                streams.add(subject.work.stream)
            engine.submit(subject, partial(reply, subject.id))
        elif kind == "cancel":
            jobs.discard(subject)
            engine.cancel(subject)
        else:
            streams.discard(subject)
            engine.end_stream(subject)
    for job_id in list(jobs):
        engine.cancel(job_id)
    for stream in streams:
        engine.end_stream(stream)
