"""Ways to run work and take its time."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from paraserve.client import Client
from paraserve.tools.load.plan import Clip

Item = TypeVar("Item")
Result = TypeVar("Result")
Ways = Mapping[str, Callable[[], object]]


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def side_by_side(
    work: Callable[[Item], Result], items: Iterable[Item], callers: int
) -> list[Result]:
    with ThreadPoolExecutor(callers) as pool:
        return list(pool.map(work, items))


def timed(
    work: Callable[[Item], Result], items: Iterable[Item], callers: int
) -> tuple[float, list[Result]]:
    """The seconds that `side_by_side` takes, and its results."""
    started = time.perf_counter()
    results = side_by_side(work, items, callers)
    return time.perf_counter() - started, results


def server_speed(client: Client, clips: Sequence[Clip], callers: int) -> tuple[float, list[str]]:
    """Times real time, from the files as they are and in their own order, and their texts."""
    taken, texts = timed(lambda clip: client.recognize(clip.file).text, clips, callers)
    return sum(clip.seconds for clip in clips) / taken, texts


def race(title: str, ways: Ways, rounds: int) -> dict[str, float]:
    """The ways take turns. Gives each one's median time as a fraction of the first one's."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, way in ways.items():
            times[name].append(seconds(way))
    medians = (f"{name} {1000 * statistics.median(each):.0f}" for name, each in times.items())
    print(f"{title}, ms: {', '.join(medians)}", flush=True)
    first, *others = ways
    return {name: float(np.median(np.divide(times[name], times[first]))) for name in others}
