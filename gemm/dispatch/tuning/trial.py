"""Times candidate routes against each other, and checks the winner.

Calls are replayed from a graph, so that the host's speed does not count.
"""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any, Self

from gemm.dispatch.prepared import PreparedLaunches
from gemm.dispatch.routes import Route
from gemm.dispatch.tuning import racing
from gemm.dispatch.tuning.arrays import TrialArrays
from gemm.dispatch.tuning.table import Verdict
from gemm.errors import GemmError, TuningWarning
from gemm.problem import Problem
from tcgen05.runtime import Gpu, driver, memory, streams

_HEAT_ROUNDS, _FINAL_ROUNDS, _SURVEY_ROUNDS = 6, 32, 8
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
        return self._arrays.problem(m)

    def times(self, m: int, routes: dict[str, Route]) -> dict[str, float]:
        """Each route's microseconds, with no look at its result."""
        with self._captured(m, routes) as (graphs, _, calls):
            return self._time(graphs, _SURVEY_ROUNDS, calls)

    def race(self, m: int, routes: dict[str, Route]) -> Verdict:
        problem = self.problem(m)
        with self._captured(m, routes) as (graphs, run, calls):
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

    @contextlib.contextmanager
    def _captured(self, m: int, routes: dict[str, Route]) -> Iterator[tuple[dict[str, Any], Any, int]]:
        """Gives a graph for each route, a function that runs one by name, and the number of calls in a graph."""
        problem = self.problem(m)
        prepared = {name: PreparedLaunches(problem, route, self._gpu) for name, route in routes.items()}
        scratch = memory.Memory(max(launches.scratch_bytes for launches in prepared.values()), self._stream)
        calls = self._calls(problem)

        def run(name: str, copy: int) -> None:
            prepared[name].run(self._stream, self._arrays.addresses(copy), scratch.address)

        with contextlib.ExitStack() as held:
            yield {name: self._capture(functools.partial(run, name), calls, held) for name in prepared}, run, calls

    def _calls(self, problem: Problem) -> int:
        """Enough to hide a graph's start, and to push each copy of the weights out of L2 where reading them counts."""
        weights = 2 * problem.batches * problem.n * problem.k
        reading = weights * (max(problem.groups, 1) + problem.m / problem.n) / _BYTES_PER_MICROSECOND
        multiplying = weights * problem.m / _FLOPS_PER_MICROSECOND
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
        """Microseconds for one call."""
        replays = {name: functools.partial(driver.call, "cuGraphLaunch", g, self._stream) for name, g in graphs.items()}
        return {name: time / calls for name, time in racing.typical(racing.race(replays, self._stream, rounds)).items()}


@functools.cache
def _stream(device: int) -> int:
    return streams.new_stream()  # one for all trials, since cuBLASLt keeps a workspace for each stream
