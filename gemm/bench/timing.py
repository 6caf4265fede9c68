"""Captures torch's work in CUDA graphs, so that it can be raced with no host time in the way."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from gemm.dispatch.tuning import racing
from gemm.dispatch.tuning.racing import speedup as speedup

ROUNDS = 80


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
    """Each graph's microseconds in each round that counts."""
    replays = {name: graph.replay for name, graph in graphs.items()}
    return racing.race(replays, torch.cuda.current_stream().cuda_stream, rounds)


@functools.cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()  # one for all captures, since cuBLAS keeps a workspace for each stream
