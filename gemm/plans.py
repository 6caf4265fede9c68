"""`Plan`: all the work of a call that does not depend on where its arrays are, done once and kept."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from gemm.dispatch import choosing
from gemm.dispatch.cublaslt import Algorithm
from gemm.dispatch.executors import executor_for
from gemm.dispatch.prepared import PreparedLaunches
from gemm.dispatch.routes import Route
from gemm.dispatch.tuning import tuner
from gemm.errors import GemmError
from gemm.problem.arrays import ARRAYS, BIAS, OUT, A, Arrays, B
from gemm.problem.calls import Options, checked_layouts, problem_for
from gemm.problem.checks import check_apart, meeting_range
from gemm.problem.groups import check_ends
from gemm.problem.torch_state import TorchGuard, needs_operator
from gemm.scaled import operands
from tcgen05.runtime import Gpu, streams
from tcgen05.runtime.arrays import numpy_view
from tcgen05.runtime.compiling import serving_bundle, traced
from tcgen05.runtime.libraries import Torch, describe_all, library_of
from tcgen05.runtime.staging import mirrored

_MOST_PLANS = 8192  # a few KiB each
_plans: dict[Any, "Plan"] = {}
_storing = threading.Lock()


class Plan:
    """A product that is ready to run. `gemm.plan` makes one, and threads and streams may share it.

    Call it as `plan(a, b, bias=..., gate=..., residual=..., offsets=..., out=..., stream=...)`. The arrays must have
    the shapes, strides, types, device and 16-byte alignment of those that it was planned with.
    """

    def __init__(self, product: Sequence[Any], options: Options | None = None, quiet: bool = False) -> None:
        """Check the product's arrays, which come in the order of `ARRAYS`, and reduce them to a problem."""
        options = options or Options()
        given = {name: x for name, x in zip(ARRAYS, product, strict=False) if x is not None or name in ("a", "b")}
        self._library = library = library_of(given, GemmError)
        views = [None if array is None else library.view(array) for array in product]
        self._layouts = checked_layouts(views, options)
        self._executor = options.gpu or executor_for(options.backend, options.arch, views[0], quiet)
        if callable(options.activation):
            options = options._replace(activation=traced(options.activation, self._executor.arch))
        self._options = options
        self._signature = tuple(None if array is None else library.describe(array)[1] for array in product)
        self._problem, self._turns = problem_for(self._layouts, options)
        self._has_host_offsets = bool(self._problem.grouping) and library.device is None

    @property
    def backend(self) -> str:
        """What runs the product: "generated", "cublaslt" or "sim"."""
        if not isinstance(self._executor, Gpu):
            return "sim"
        return "cublaslt" if isinstance(self._route.engine, Algorithm) else "generated"

    def explain(self) -> str:
        """Which kernels run, and why."""
        problem, launches = self._problem, self._launches
        stack = f"{problem.batches} x " if problem.batches > 1 else ""
        types = " by ".join(dict.fromkeys(problem.formats)) if problem.formats else problem.a.dtype
        groups = f", in {problem.groups} groups," if problem.grouping else ""
        lines = [f"{stack}M, N, K = {problem.m}, {problem.n}, {problem.k}{groups} in {types} on {self._executor.name}"]
        lines += [f"  {number}. {text}" for number, text in enumerate(launches.descriptions, 1)]
        lines += [f"  Why: {'; '.join(self._route.reasons)}."]
        if len(self._turns) > 1:
            lines += [f"  This runs {len(self._turns)} times, as no single stride walks all the batch axes."]
        if launches.scratch_bytes:
            lines += [f"  Each call borrows {launches.scratch_bytes:,} bytes."]
        if self._staged:
            lines += ["  The arrays are on the host, so each call copies them to the GPU and waits."]
        return "\n".join(lines)

    def __call__(
        self,
        a: Any,
        b: Any,
        *,
        bias: Any = None,
        gate: Any = None,
        residual: Any = None,
        offsets: Any = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        if self._options.scaled or not (gate is None and residual is None and offsets is None):
            return self._call_in_full(Arrays(a, b, bias, out, gate=gate, residual=residual, offsets=offsets), stream)
        guard = self._guard
        if guard is not None and not guard.is_compiling() and (known := guard.addresses(a, b, bias, out)):
            return self._run((a, b, bias, out), known, stream)
        if needs_operator(a, b, bias, out):
            return operators().call(Arrays(a, b, bias, out), stream, self._options)
        addresses = self._addresses_of((a, b, bias, out))
        if guard is not None:
            guard.remember(a, b, bias, out, addresses)
        return self._run((a, b, bias, out), addresses, stream)

    def _call_in_full(self, given_arrays: Arrays, stream: Any) -> Any:
        """A call with more than the four usual arrays."""
        if scaled := bool(self._options.scaled):
            operands.check(given_arrays, self._options.backend)
        if _needs_operator(given_arrays, scaled):
            return call(given_arrays, self._options, stream, scaled)
        if not scaled:
            return self._run(arrays := given_arrays.trimmed(), self._addresses_of(arrays), stream)
        arrays, options = operands.unpacked(given_arrays, self._options)
        given, planned = ([(x.format, x.layout) for x in o.scaled or ()] for o in (options, self._options))
        if given != planned:
            raise GemmError(f"the operands are {given} and were {planned} when planned, but {_ONE_LAYOUT}")
        addresses = self._addresses_of(arrays)
        # The tensor scales are among a launch's constant arguments, so others take another plan of the same kernels.
        return self._run(arrays, addresses, stream) if options == self._options else run(arrays, options, stream)

    def _prepare(self, route: Route) -> None:
        """Compile and load the route's kernels, and do their launches' host work."""
        library, out = self._library, self._layouts[OUT]
        self._route = route
        self._launches = launches = PreparedLaunches(self._problem, route, self._executor, bool(self._options.pdl))
        self._guard = TorchGuard() if isinstance(library, Torch) and not self._options.scaled else None
        self._staged = isinstance(self._executor, Gpu) and library.device is None
        self._new_result, self._new_scratch = library.allocator(out.shape, out.dtype), None
        if launches.scratch_bytes and library.tracks_streams and library.device is not None:
            self._new_scratch = library.allocator((launches.scratch_bytes,), np.dtype(np.uint8))
        simple = len(launches.steps) == len(self._turns) == 1 and not (launches.scratch_bytes or self._staged)
        self._only_step = launches.steps[0] if simple else None
        inputs = [(slot, x) for slot, x in enumerate(self._layouts) if x is not None and slot != OUT]
        self._dangers = [(slot, *meeting_range(out, array)) for slot, array in inputs]

    def _addresses_of(self, arrays: Sequence[Any]) -> tuple[int, ...]:
        addresses, signature = describe_all(arrays, self._library.describe)
        if signature == self._signature:
            return addresses
        if signature is None:
            kinds = ", ".join(type(array).__name__ for array in arrays if array is not None)
            raise GemmError(f"the arrays ({kinds}) are not of the plan's kind, but {_ONE_LAYOUT}")
        name, got, planned = next(x for x in zip_longest(ARRAYS, signature, self._signature) if x[1] != x[2])
        raise GemmError(f"{name} is {got} and was {planned} when planned, but {_ONE_LAYOUT}")

    def _run(self, arrays: Sequence[Any], addresses: tuple[int, ...], stream: Any) -> Any:
        library, out = self._library, arrays[OUT]
        if self._has_host_offsets:
            self._check_offsets(arrays)
        if out is not None:
            for slot, low, high in self._dangers:
                if low < addresses[OUT] - addresses[slot] < high:
                    views = self._views(addresses)
                    check_apart(views[OUT], ARRAYS[slot], views[slot])
            library.note_written(out)
        if stream is None and library.tracks_streams:
            return self._enqueue(out, addresses, library.current_stream())
        handle = library.current_stream() if stream is None else streams.stream_handle(stream)
        with library.working_on(handle, arrays):
            result = self._enqueue(out, addresses, handle)
        return library.result(result) if out is None else out

    def _check_offsets(self, arrays: Sequence[Any]) -> None:
        problem, offsets = self._problem, np.asarray(self._library.view(Arrays(*arrays).offsets))
        check_ends(offsets, problem.m if problem.grouping == "m" else problem.k)

    def _enqueue(self, out: Any, addresses: tuple[int, ...], stream: int) -> Any:
        if out is None:
            out = self._new_result()
            addresses = addresses[A], addresses[B], addresses[BIAS], self._library.address(out), *addresses[OUT + 1 :]
        if self._only_step:
            self._only_step(stream, addresses)
        elif self._staged:
            self._run_staged(addresses, stream)
        else:
            self._take_turns(addresses, stream)
        return out

    def _take_turns(self, addresses: Sequence[int], stream: int) -> None:
        scratch = self._new_scratch() if self._new_scratch else None
        place = None if scratch is None else self._library.address(scratch)
        for turn in self._turns:
            moved = [at + turn.get(name, 0) for name, at in zip(ARRAYS, addresses, strict=False)]
            self._launches.run(stream, moved, place)

    def _run_staged(self, addresses: tuple[int, ...], stream: int) -> None:
        arrays = [x if x is None else numpy_view(x, slot == OUT) for slot, x in enumerate(self._views(addresses))]
        assert isinstance(self._executor, Gpu)
        with self._executor.current(), mirrored([x for x in arrays if x is not None], stream) as on_device:
            self._take_turns([0 if x is None else on_device(x).address for x in arrays], stream)

    def _views(self, addresses: tuple[int, ...]) -> list[Any]:
        return [x and replace(x, address=at) for x, at in zip(self._layouts, addresses, strict=False)]


_ONE_LAYOUT = "a plan keeps to one layout, type, device and alignment: make another, or call matmul"


def call(arrays: Arrays, options: Options, stream: Any, scaled: bool) -> Any:
    """One call as a user makes it, by way of torch's operator if that must see it. `scaled` operands are unpacked."""
    if scaled:
        operands.check(arrays, options.backend)
    if _needs_operator(arrays, scaled):
        return (operators().call_scaled if scaled else operators().call)(arrays, stream, options)
    return run(*(operands.unpacked(arrays, options) if scaled else (arrays.trimmed(), options)), stream)


def run(arrays: Sequence[Any], options: Options, stream: Any) -> Any:
    """One call, by its plan. torch's dispatcher sees nothing of it."""
    plan, addresses = plan_for(arrays, options, stream)
    return plan._run(arrays, addresses, stream)


def enqueue(arrays: Sequence[Any], options: Options, stream: int) -> None:
    """`run`, for a caller that has an `out`, and that orders its streams and keeps its memory alive by itself."""
    plan, addresses = plan_for(arrays, options, stream)
    plan._enqueue(arrays[OUT], addresses, stream)


def check(arrays: Sequence[Any], options: Options) -> None:
    """Raise whatever `run` would, without compiling or launching a kernel."""
    plan = Plan(arrays, options, quiet=True)
    if plan._has_host_offsets:
        plan._check_offsets(arrays)
    route = choosing.route_for(plan._problem, plan._executor, options.backend)
    choosing.check_helpers(plan._problem, route, plan._executor)


def plan_for(arrays: Sequence[Any], settings: tuple[Any, ...], stream: Any = None) -> tuple[Plan, tuple[int, ...]]:
    """The plan for a call, which is made only if none is kept, and the addresses of its arrays.

    `settings` are `Options`, or a plain tuple of its first fields, which is quicker to make.
    """
    addresses, signature = describe_all(arrays)
    key = signature, settings, tuner.generation, serving_bundle()
    try:
        return _plans[key], addresses
    except (KeyError, TypeError):  # what cannot be hashed is refused below
        pass
    options = Options(*settings)
    plan = Plan(arrays, options)
    postponed = tuner.is_active() and _is_capturing(plan, stream)
    may_tune = tuner.is_active() and not postponed
    plan._prepare(choosing.route_for(plan._problem, plan._executor, options.backend, may_tune))
    # What a function does may change between calls, and so may the thread's current GPU, which host arrays go to.
    if not (postponed or callable(options.activation) or plan._staged):
        with _storing:
            if len(_plans) >= _MOST_PLANS:
                del _plans[next(iter(_plans))]
            _plans[key] = plan
    return plan, addresses


def forget(gpu: Gpu) -> None:
    """Drop the plans that hold kernels which this handle has loaded."""
    with _storing:
        for key in [key for key, plan in _plans.items() if plan._executor is gpu]:
            del _plans[key]


def operators() -> Any:
    """Registers them on first use, so that torch is imported only by its own users."""
    from gemm.interop import torch_operator

    return torch_operator


def _needs_operator(arrays: Arrays, scaled: bool) -> bool:
    a, b, *others = arrays
    return needs_operator(a.data, b.data, *others) if scaled else needs_operator(a, b, *others)


def _is_capturing(plan: Plan, stream: Any) -> bool:
    if not isinstance(plan._executor, Gpu):
        return False
    with plan._executor.current():
        return streams.is_capturing(plan._library.current_stream() if stream is None else streams.stream_handle(stream))
