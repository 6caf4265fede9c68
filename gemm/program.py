"""A route made ready to run: its launches are built once, on placeholders, and each call supplies the addresses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gemm import cublaslt
from gemm.launches import Choice, Executor, gemm_launch
from gemm.passes import copy_launch, epilogue_launch
from gemm.problem import Problem
from gemm.routes import BIAS, OUT, SCRATCH, Route, describe_engine, stages_of
from tcgen05.runtime import DeviceArray, Gpu, Launch, Simulator, memory
from tcgen05.runtime.arrays import find_home, numpy_view

Step = Callable[[int, tuple[int, ...]], None]
"""Called with a stream, and the addresses of a, b, the bias, the result and the scratch buffer."""


class Program:
    """`problem`'s arrays are placeholders. For the simulator, the addresses that replace them are the host's."""

    def __init__(self, problem: Problem, route: Route, executor: Executor, pdl: bool = False) -> None:
        copies, product, scratch = stages_of(problem, route)
        self.executor, self.scratch_bytes = executor, scratch.shape[0]
        self.steps: list[Step] = []
        self.descriptions: list[str] = []
        self._movable: list[Any] = [problem.a, problem.b, problem.bias, problem.out, scratch]

        for (name, _), (source, target) in zip(route.copies, copies, strict=True):
            self._add(copy_launch(source, target, executor.arch), f"copy {name} into aligned rows")
        if isinstance(route.engine, Choice):
            launch = gemm_launch(product, route.engine, executor, pdl)
            self._add(launch, f"{describe_engine(route.engine)} on a grid of {launch.grid}")
        elif route.engine:
            assert isinstance(executor, Gpu)
            self.steps.append(self._cublaslt_step(product, route.engine, executor))
            self.descriptions.append(describe_engine(route.engine))
        if route.separate:
            sums = product.out if route.engine else None
            self._add(epilogue_launch(sums, problem, executor.arch), "a separate epilogue kernel, from fp32 sums")
        if not route.engine:
            self.scratch_bytes = 0

    def run(self, stream: int, addresses: tuple[int, ...]) -> None:
        """Run on the addresses of a, b, the bias and the result, with any scratch memory from the driver."""
        if not self.scratch_bytes:
            self.run_with(stream, (*addresses, 0))
        elif isinstance(self.executor, Simulator):
            scratch = np.empty(self.scratch_bytes, np.uint8)
            self.run_with(stream, (*addresses, scratch.ctypes.data))
        else:
            with self.executor.current():
                address = memory.allocate(self.scratch_bytes, stream)
                self.run_with(stream, (*addresses, address))
                memory.free(address, stream)

    def run_with(self, stream: int, addresses: tuple[int, ...]) -> None:
        for step in self.steps:
            step(stream, addresses)

    def _add(self, launch: Launch, description: str) -> None:
        if isinstance(self.executor, Gpu):
            self.steps.append(self.executor.prepare(launch, self._movable))
        else:
            self.steps.append(_simulated(self.executor, launch, self._movable))
        self.descriptions.append(description)

    def _cublaslt_step(self, product: Problem, algorithm: cublaslt.Algorithm, gpu: Gpu) -> Step:
        matmul = cublaslt.Matmul(product, gpu)
        run, found = matmul.run, matmul.algorithms[algorithm.rank]
        arrays: list[Any] = [product.a, product.b, product.out]
        (a, da), (b, db), (out, dout) = (find_home(x.address, self._movable) or (0, 0) for x in arrays)
        return lambda stream, at: run(found, stream, at[a] + da, at[b] + db, at[BIAS], at[out] + dout)


def _simulated(simulator: Simulator, launch: Launch, movable: Sequence[DeviceArray | None]) -> Step:
    def step(stream: int, addresses: tuple[int, ...]) -> None:
        def on_host(array: DeviceArray) -> np.ndarray:
            slot, offset = find_home(array.address, movable) or (0, 0)
            return numpy_view(replace(array, address=addresses[slot] + offset), writeable=slot in (OUT, SCRATCH))

        simulator.run(launch.with_arrays(on_host))

    return step
