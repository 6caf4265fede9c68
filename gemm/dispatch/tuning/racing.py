"""Times rivals against each other on a GPU whose clock moves with its temperature and power.

They take turns with no pause between them, and are compared within each round, where they saw the same clock.
"""

import statistics
from collections.abc import Callable, Mapping
from typing import TypeVar

from tcgen05.runtime import driver, streams

_WARM_SHARE = 4  # the first quarter of the rounds is dropped

Name = TypeVar("Name")


def race(replays: Mapping[Name, Callable[[], object]], stream: int, rounds: int) -> dict[Name, list[float]]:
    """Each rival's microseconds in each round that counts. A replay queues its work on `stream`.

    The order reverses every round. A context must be current.
    """
    marks: dict[Name, list[tuple[streams.Event, streams.Event]]] = {name: [] for name in replays}
    for index in range(rounds):
        for name in list(replays)[:: -1 if index % 2 else 1]:
            start = streams.Event(stream, timed=True)
            replays[name]()
            marks[name].append((start, streams.Event(stream, timed=True)))
    driver.call("cuStreamSynchronize", stream, doing="timing kernels")
    return {
        name: [1000 * driver.call("cuEventElapsedTime", a.handle, b.handle) for a, b in pairs[rounds // _WARM_SHARE :]]
        for name, pairs in marks.items()
    }


def typical(times: Mapping[Name, list[float]]) -> dict[Name, float]:
    """One time for each rival: its usual ratio to the others of its round, at the usual round's pace."""
    paces = [statistics.median(column) for column in zip(*times.values(), strict=True)]
    return {name: statistics.median(paces) * speedup(paces, own) for name, own in times.items()}


def speedup(ours: list[float], theirs: list[float]) -> float:
    """The median of the rounds' own ratios, their time over ours."""
    return statistics.median(other / own for own, other in zip(ours, theirs, strict=True))
