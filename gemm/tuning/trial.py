"""Times candidate routes against each other, and checks the winner.

The GPU's clock moves with its temperature, so candidates take turns, and each is judged by its time relative to
the others in the same round. Calls are replayed from a graph, so that the host's speed does not count.
"""

import contextlib
import functools
import statistics
import warnings
from dataclasses import replace
from typing import Any, Self

from gemm.errors import GemmError, TuningWarning
from gemm.problem import Problem
from gemm.program import Program
from gemm.routes import BIAS, OUT, A, B, Route, placeholder
from gemm.tuning.arrays import TrialArrays
from gemm.tuning.table import Verdict
from tcgen05.runtime import DeviceArray, Gpu, driver, memory, streams

_HEAT_ROUNDS, _FINAL_ROUNDS = 6, 32
_CONTENDERS = 1.06  # within this of the best in the heats
_MARGIN = 1.005  # by which a later candidate must beat an earlier one
_GRAPH_MICROSECONDS = 250
_MOST_CALLS = 64
_FLOPS_PER_MICROSECOND, _BYTES_PER_MICROSECOND = 7e8, 3e6  # rough, and only to size the graphs


class Trial(contextlib.ExitStack):
    """Races for one problem at its own M or any smaller one. The caller's arrays and stream are not touched."""

    def __init__(self, like: Problem, gpu: Gpu) -> None:
        super().__init__()
        self._like, self._gpu = like, gpu

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._gpu.current())
            stack.enter_context(streams.outside_capture())
            self._stream = _stream(self._gpu.index)
            stack.callback(driver.api().cuStreamSynchronize, self._stream)
            self._arrays = TrialArrays(self._like, self._stream)
            self.push(stack.pop_all())
        return self

    def problem(self, m: int) -> Problem:
        arrays, like = self._arrays, self._like

        def top(array: DeviceArray, rows: int, slot: int) -> DeviceArray:
            shape = (like.batches, rows, array.shape[-1])
            view = replace(array, shape=shape[-like.a.ndim :], strides=array.strides[-like.a.ndim :])
            return placeholder(view, slot, self._gpu.index)

        bias = arrays.bias and placeholder(arrays.bias, BIAS, self._gpu.index)
        return replace(like, a=top(arrays.a, m, A), b=top(arrays.b, like.n, B), out=top(arrays.out, m, OUT), bias=bias)

    def race(self, m: int, routes: dict[str, Route]) -> Verdict:
        problem = self.problem(m)
        programs = {name: Program(problem, route, self._gpu) for name, route in routes.items()}
        scratch = memory.Memory(max(program.scratch_bytes for program in programs.values()), self._stream)
        calls = self._calls(problem)

        def run(name: str, copy: int) -> None:
            programs[name].run_with(self._stream, (*self._arrays.addresses(copy), scratch.address))

        with contextlib.ExitStack() as held:
            graphs = {name: self._capture(functools.partial(run, name), calls, held) for name in programs}
            while graphs:
                times = self._time(graphs, _HEAT_ROUNDS, calls)
                close = {name: graphs[name] for name in times if times[name] < _CONTENDERS * min(times.values())}
                finals = self._time(close, _FINAL_ROUNDS, calls) if len(close) > 1 else times
                winner = next(name for name in finals if finals[name] <= _MARGIN * min(finals.values()))
                self._arrays.spoil_result()
                run(winner, 0)
                if self._arrays.result_is_right(m):
                    return Verdict(m, winner, {name: round(time, 2) for name, time in (times | finals).items()})
                del graphs[winner]
                message = f"{winner} was wrong at M, N, K = {m}, {problem.n}, {problem.k}, and is left out: report this"
                warnings.warn(message, TuningWarning, stacklevel=1)
        raise GemmError(f"every candidate was wrong at M, N, K = {m}, {problem.n}, {problem.k}: check the GPU's health")

    def _calls(self, problem: Problem) -> int:
        """Enough to hide a graph's start, and to push each copy of the weights out of L2 where reading them counts."""
        weights = 2 * problem.batches * problem.n * problem.k
        reading, multiplying = weights / _BYTES_PER_MICROSECOND, weights * problem.m / _FLOPS_PER_MICROSECOND
        return max(self._arrays.copies, min(_MOST_CALLS, round(_GRAPH_MICROSECONDS / max(reading, multiplying))))

    def _capture(self, run: Any, calls: int, held: contextlib.ExitStack) -> Any:
        run(0)  # whatever a first call loads is loaded outside the capture
        relaxed = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        driver.call("cuStreamBeginCapture", self._stream, relaxed)
        try:
            for copy in range(calls):
                run(copy)
        finally:
            graph = driver.call("cuStreamEndCapture", self._stream)
            held.callback(driver.api().cuGraphDestroy, graph)
        runnable = driver.call("cuGraphInstantiate", graph, 0)
        held.callback(driver.api().cuGraphExecDestroy, runnable)
        return runnable

    def _time(self, graphs: dict[str, Any], rounds: int, calls: int) -> dict[str, float]:
        """Microseconds for one call. The order reverses every round, and the first quarter only warms up."""
        marks: dict[str, list[tuple[streams.Event, streams.Event]]] = {name: [] for name in graphs}
        for index in range(rounds):
            for name in list(graphs)[:: -1 if index % 2 else 1]:
                start = streams.Event(self._stream, timed=True)
                driver.call("cuGraphLaunch", graphs[name], self._stream)
                marks[name].append((start, streams.Event(self._stream, timed=True)))
        driver.call("cuStreamSynchronize", self._stream, doing="timing candidates")
        times = {
            name: [
                1000 * driver.call("cuEventElapsedTime", a.handle, b.handle) / calls for a, b in pairs[rounds // 4 :]
            ]
            for name, pairs in marks.items()
        }
        pace = [statistics.median(column) for column in zip(*times.values(), strict=True)]
        return {
            name: statistics.median(pace) * statistics.median(own / usual for own, usual in zip(row, pace, strict=True))
            for name, row in times.items()
        }


@functools.cache
def _stream(device: int) -> int:
    return streams.new_stream()  # one for all trials, since cuBLASLt keeps a workspace for each stream
