"""Times rivals against each other on a GPU whose clock moves with its temperature and power.

Each rival's calls are captured in a CUDA graph, and the graphs take turns with no pause between them. A ratio is
taken within each round, so both sides of it saw the same clock.
"""

import functools
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import torch

ROUNDS = 80
_WARM_SHARE = 4  # the first quarter of the rounds is dropped


def capture(run: Callable[[], object]) -> Any:
    """A graph of `run`'s work, after running it once so that nothing is compiled or loaded during the capture."""
    stream, graph = _capture_stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
        graph.capture_begin()
        run()
        graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)
    return graph


def race(graphs: Mapping[Any, Any], rounds: int = ROUNDS) -> dict[Any, list[float]]:
    """Each graph's microseconds in each round that counts. The order reverses every round."""
    events: dict[Any, list[tuple[Any, Any]]] = {name: [] for name in graphs}
    for index in range(rounds):
        for name in list(graphs)[:: -1 if index % 2 else 1]:
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graphs[name].replay()
            stop.record()
            events[name].append((start, stop))
    torch.cuda.synchronize()
    return {
        name: [1000 * start.elapsed_time(stop) for start, stop in pairs[rounds // _WARM_SHARE :]]
        for name, pairs in events.items()
    }


def speedup(ours: list[float], theirs: list[float]) -> float:
    """The median of the rounds' own ratios."""
    return statistics.median(other / own for own, other in zip(ours, theirs, strict=True))


@functools.cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()  # one for all captures, since cuBLAS keeps a workspace for each stream
