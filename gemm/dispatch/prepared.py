"""A route's launches, built once on placeholders, so that each call only supplies its addresses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from descriptors.integers import round_up
from gemm.dispatch import cublaslt
from gemm.dispatch.divisions import Division
from gemm.dispatch.routes import SCRATCH_ALIGNMENT, Route
from gemm.kernels.helpers.launches import epilogue_launch
from gemm.launches import Choice, Executor, gemm_launch
from gemm.problem import Problem
from gemm.problem.arrays import ARRAYS, BIAS, OUT
from gemm.problem.definition import arrays_of
from tcgen05.runtime import DeviceArray, Gpu, Launch, Simulator, memory
from tcgen05.runtime.arrays import find_home, numpy_view

Step = Callable[[int, tuple[int, ...]], None]
"""Called with a stream, and the addresses of the problem's `ARRAYS`, followed by the scratch buffer's if it has one."""


class PreparedLaunches:
    """`problem`'s arrays are placeholders. For the simulator, the addresses that replace them are the host's."""

    def __init__(self, problem: Problem, route: Route, executor: Executor, pdl: bool = False) -> None:
        copies, products, partials, finish, scratch = route.passes(problem)
        if problem.batch_invariant and isinstance(executor, Simulator):
            executor = replace(executor, numerics="hardware")  # BLAS may sum in an order that depends on a row's place
        self._executor, self._movable = executor, [*arrays_of(problem), scratch]
        self.scratch_bytes = scratch.shape[0]
        self.steps: list[Step] = []
        self.descriptions: list[str] = []

        for copy in copies:
            self._add(copy.launch(executor.arch), f"copy {copy.name} into aligned rows")
        for product in products:
            if isinstance(route.engine, Choice):
                launch = gemm_launch(product, route.engine, executor, pdl)
                self._add(launch, f"{route.name} on a grid of {launch.grid}{_fused_terms(product)}")
            elif isinstance(route.engine, Division):
                for launch, description in route.engine.launches(product, partials, executor, pdl):
                    self._add(launch, description)
            elif route.engine:
                assert isinstance(executor, Gpu)
                self.steps.append(self._cublaslt_step(product, route.engine, executor))
                self.descriptions.append(route.name)
        if finish:
            sums = [product.out for product in products if route.engine]
            self._add(epilogue_launch(sums, finish, executor.arch), "a separate epilogue kernel, from fp32 sums")

    def run(self, stream: int, addresses: Sequence[int], scratch: int | None = None) -> None:
        """Without a `scratch` buffer, one is borrowed from the driver if it is needed."""
        if scratch is not None or not self.scratch_bytes:
            everything = (*addresses, *(0,) * (len(ARRAYS) - len(addresses)), scratch or 0)
            for step in self.steps:
                step(stream, everything)
        elif isinstance(self._executor, Simulator):
            room = np.empty(self.scratch_bytes + SCRATCH_ALIGNMENT, np.uint8)
            self.run(stream, addresses, round_up(room.ctypes.data, SCRATCH_ALIGNMENT))
        else:
            with self._executor.current():
                address = memory.allocate(self.scratch_bytes, stream)
                self.run(stream, addresses, address)
                memory.free(address, stream)

    def _add(self, launch: Launch, description: str) -> None:
        executor, movable = self._executor, self._movable
        if isinstance(executor, Gpu):
            self.steps.append(
                executor.prepare(launch.with_arrays(lambda x: replace(x, device=executor.index)), movable)
            )
        else:
            self.steps.append(_simulated(executor, launch, movable))
        self.descriptions.append(description)

    def _cublaslt_step(self, product: Problem, algorithm: cublaslt.Algorithm, gpu: Gpu) -> Step:
        matmul = cublaslt.Matmul(product, gpu)
        run, found = matmul.run, matmul.algorithms[min(algorithm.rank, len(matmul.algorithms) - 1)]
        arrays: list[Any] = [product.a, product.b, product.out]
        (a, da), (b, db), (out, dout) = (find_home(x.address, self._movable) or (0, 0) for x in arrays)
        return lambda stream, at: run(found, stream, at[a] + da, at[b] + db, at[BIAS], at[out] + dout)


def _fused_terms(product: Problem) -> str:
    names = [name for name in ("gate", "residual") if getattr(product, name) is not None]
    return f", with the {' and the '.join(names)} fused" if names else ""


def _simulated(simulator: Simulator, launch: Launch, movable: Sequence[Any]) -> Step:
    def step(stream: int, addresses: tuple[int, ...]) -> None:
        def on_host(array: DeviceArray) -> np.ndarray:
            slot, offset = find_home(array.address, movable) or (0, 0)
            return numpy_view(replace(array, address=addresses[slot] + offset), writeable=slot in (OUT, len(ARRAYS)))

        simulator.run(launch.with_arrays(on_host))

    return step
