"""Ends the calls that hold what others need. One sweep costs less than a timer for every packet."""

import asyncio
import time
from collections import defaultdict

from paraserve import process
from paraserve.api.call import Call
from paraserve.api.gate import Gate
from paraserve.errors import IdleError, OverloadedError, ParaserveError
from paraserve.recognition.admission import Admission

_SWEEP_SECONDS = 0.1
_GIVE_WAY_SECONDS = 5
_SLOW_MESSAGE_SECONDS = 0.3
# Fewer messages than this cannot be what fills the memory.
_ENOUGH_TO_BLAME = 3


async def watch(gate: Gate, admission: Admission, engine_bytes: int) -> None:
    """`engine_bytes` is the most that an engine in this process may grow by."""
    at_rest = process.private_bytes() + engine_bytes
    while True:
        due = time.monotonic() + _SWEEP_SECONDS
        await asyncio.sleep(_SWEEP_SECONDS)
        gate.metrics.loop_lag.observe(max(0, (now := time.monotonic()) - due))
        _give_way(_find_idle(gate, now), admission)
        if process.private_bytes() > at_rest + admission.most_bytes():
            _drop_unfinished_messages(gate, now)


def _find_idle(gate: Gate, now: float) -> list[Call]:
    """The longest idle first. Those past the limit are ended."""
    limit, idle = gate.options.limits.idle_seconds, []
    for call in gate.calls:
        seconds = call.idle_seconds(now)
        call.account.set_idle(seconds > _GIVE_WAY_SECONDS)
        if seconds > limit:
            message = (
                f"The client has sent no audio, or read nothing, for {limit:g} s. Keep sending"
                " audio, even silence, or raise --max-idle-seconds."
            )
            _drop(call, IdleError(message), now)
        elif call.account.is_idle:
            idle.append(call)
    return sorted(idle, key=lambda call: -call.idle_seconds(now))


def _give_way(idle: list[Call], admission: Admission) -> None:
    excess = {budget: budget.used - budget.limit for budget in admission.budgets.values()}
    for call in idle if max(excess.values()) > 0 else ():
        held = call.account.held
        if any(amount and excess[budget] > 0 for budget, amount in held.items()):
            excess = {budget: amount - held[budget] for budget, amount in excess.items()}
            message = "The server is full, so this idle call gave way to one with audio; reconnect."
            _drop(call, IdleError(message), time.monotonic())


def _drop_unfinished_messages(gate: Gate, now: float) -> None:
    """gRPC and aiohttp show a message only once it is whole, so no budget can count its parts.

    They belong to calls that are waiting for one, so the caller with most of those loses them.
    """
    waiting: dict[int, list[Call]] = defaultdict(list)
    for call in gate.calls:
        if call.reading.seconds(now) > _SLOW_MESSAGE_SECONDS:
            waiting[call.account.caller].append(call)
    most = max(waiting.values(), key=len, default=[])
    for call in most if len(most) >= _ENOUGH_TO_BLAME else ():
        message = (
            "The server is at its limit of memory for unfinished messages; retry later, or set"
            " --max-memory-mb."
        )
        call.end(OverloadedError(message))
    process.return_freed()


def _drop(call: Call, error: ParaserveError, now: float) -> None:
    call.end(error)
    if call.writing.seconds(now) > _SLOW_MESSAGE_SECONDS:
        call.writing.interrupt(error)
