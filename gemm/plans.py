"""A plan: all the work of a `matmul` call that does not depend on where its arrays are."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from descriptors import architecture
from gemm import dispatch
from gemm.batching import stacked
from gemm.errors import GemmError
from gemm.executors import Backend, executor_for
from gemm.launches import Choice
from gemm.libraries import Torch, library_of
from gemm.passes import compile_copy, compile_epilogue
from gemm.problem import Activation, Problem, check_apart, check_arguments, result_shape, result_type
from gemm.program import Program
from gemm.routes import OUT, Route, placeholder
from gemm.torch_guard import TorchGuard
from gemm.tracing import needs_operator, through_operator
from gemm.tuning import tuner
from tcgen05.runtime import DeviceArray, Gpu
from tcgen05.runtime.arrays import byte_bounds, dense_strides, numpy_view
from tcgen05.runtime.cache import can_compile
from tcgen05.runtime.staging import mirrored
from tcgen05.runtime.streams import stream_handle

NAMES = ("a", "b", "bias", "out")

_NOWHERE = 2**62  # the address of a result that is yet to be allocated, which overlaps nothing


class Options(NamedTuple):
    activation: Activation
    alpha: float
    out_dtype: Any
    backend: Backend
    arch: str | None
    pdl: bool


class Call:
    """A call's arguments, validated and reduced to one `Problem` on placeholders. Nothing is compiled or allocated."""

    def __init__(self, arrays: tuple[Any, ...], options: Options, quiet: bool = False) -> None:
        given = {name: x for name, x in zip(NAMES, arrays, strict=True) if x is not None or name in ("a", "b")}
        self.options, self.library = options, library_of(given)
        views = {name: self.library.view(array) for name, array in given.items()}
        a, b, bias, out = views["a"], views["b"], views.get("bias"), views.get("out")
        if out is None:
            shape, dtype = result_shape(a, b), result_type(a, None, options.out_dtype)
            out = DeviceArray(_NOWHERE, shape, dense_strides(shape, dtype), dtype)
        result_type(a, out, options.out_dtype)
        check_arguments(a, b, out, bias, options.alpha, options.activation)
        self.executor = executor_for(options.backend, options.arch, a, quiet)

        device = self.executor.index if isinstance(self.executor, Gpu) else 0
        self.layouts: list[Any] = [
            x if x is None else placeholder(x, i, device) for i, x in enumerate((a, b, bias, out))
        ]
        a, b, bias, out = self.layouts
        a, b, out, self.offsets = stacked(a, b, out)
        self.problem = Problem(a, b, out, bias, float(options.alpha), options.activation)

    def route(self, may_tune: bool = False) -> Route:
        problem, executor, backend = self.problem, self.executor, self.options.backend
        if trivial := dispatch.trivial_route(problem):
            return trivial
        if isinstance(executor, Gpu) and backend == "cublaslt":
            return _because(next(dispatch.cublaslt_routes(problem, executor)), "it is cuBLASLt's first choice")
        if isinstance(executor, Gpu) and backend == "auto" and (tuned := tuner.route(problem, executor, may_tune)):
            return tuned
        return _because(
            next(dispatch.generated_routes(problem, executor)), "our heuristic ranks it first of the kernels at hand"
        )

    def check_kernels(self, route: Route) -> None:
        """Raise if the route needs a kernel beside its engine that cannot be had."""
        if route.copies or route.separate:
            arch, activation = self.executor.arch, self.options.activation
            if route.copies and not can_compile():
                compile_copy(arch)
            if route.separate and not can_compile():
                compile_epilogue(arch, activation if callable(activation) else None)


class Plan:
    """A product that is ready to run on any arrays with the shapes, strides, types, device and 16-byte alignment
    of those that `gemm.plan` was given. Threads and streams may share it."""

    def __init__(self, call: Call, route: Route, signature: tuple[Any, ...]) -> None:
        self._call, self._route, self._signature = call, route, signature
        self._library = library = call.library
        self._guard = TorchGuard() if isinstance(library, Torch) else None
        executor, out = call.executor, call.layouts[OUT]
        # `pdl` only allows an overlap, so a GPU that has none keeps the ordinary order.
        pdl = bool(call.options.pdl) and isinstance(route.engine, Choice) and architecture(executor.arch).has_clusters
        self._program = program = Program(call.problem, route, executor, pdl)
        self._new_result = library.allocator(out.shape, out.dtype)
        self._new_scratch = None
        if program.scratch_bytes and library.tracks_streams and library.device is not None:
            self._new_scratch = library.allocator((program.scratch_bytes,), np.dtype(np.uint8))
        self._staged = isinstance(executor, Gpu) and library.device is None
        simple = len(program.steps) == len(call.offsets) == 1 and not (program.scratch_bytes or self._staged)
        self._only_step = program.steps[0] if simple else None
        self._danger = [(slot, *_touching(out, x)) for slot, x in enumerate(call.layouts[:OUT]) if x is not None]

    @property
    def backend(self) -> str:
        """What runs the product: "generated", "cublaslt" or "sim"."""
        if not isinstance(self._call.executor, Gpu):
            return "sim"
        return "generated" if isinstance(self._route.engine, Choice | None) else "cublaslt"

    def explain(self) -> str:
        """Which kernels run, and why."""
        problem, program, turns = self._call.problem, self._program, len(self._call.offsets)
        stack = f"{problem.batches} x " if problem.batches > 1 else ""
        lines = [
            f"{stack}M, N, K = {problem.m}, {problem.n}, {problem.k} in {problem.a.dtype} on {program.executor.name}"
        ]
        lines += [f"  {number}. {text}" for number, text in enumerate(program.descriptions, 1)]
        lines += [f"  Why: {'; '.join(self._route.reasons)}."]
        if turns > 1:
            lines += [f"  This runs {turns} times, as no single stride walks all the batch axes."]
        if program.scratch_bytes:
            lines += [f"  Each call borrows {program.scratch_bytes:,} bytes."]
        if self._staged:
            lines += ["  The arrays are on the host, so each call copies them to the GPU and waits."]
        return "\n".join(lines)

    def __call__(self, a: Any, b: Any, *, bias: Any = None, out: Any = None, stream: Any = None) -> Any:
        guard = self._guard
        if guard is not None and not guard.is_compiling() and (known := guard.addresses(a, b, bias, out)):
            return self._run(a, b, bias, out, known, stream)
        if needs_operator(a, b, bias, out):
            return through_operator(a, b, bias, out, stream, self._call.options)
        addresses, signature = describe_all(self._library.describe, a, b, bias, out)
        if signature != self._signature:
            raise self._mismatch((a, b, bias, out), signature)
        if guard is not None:
            guard.remember(a, b, bias, out, addresses)
        return self._run(a, b, bias, out, addresses, stream)

    def _run(self, a: Any, b: Any, bias: Any, out: Any, addresses: tuple[int, ...], stream: Any) -> Any:
        library = self._library
        if out is not None:
            for slot, low, high in self._danger:
                if low < addresses[OUT] - addresses[slot] < high:
                    views = self._views(addresses)
                    check_apart(views[OUT], NAMES[slot], views[slot])
            library.note_written(out)
        if stream is None and library.tracks_streams:
            return self._enqueue(out, addresses, library.current_stream())
        handle = library.current_stream() if stream is None else stream_handle(stream)
        with library.working_on(handle, (a, b, bias, out)):
            result = self._enqueue(out, addresses, handle)
        return library.result(result) if out is None else out

    def _enqueue(self, out: Any, addresses: tuple[int, ...], stream: int) -> Any:
        a, b, bias, result = addresses
        if out is None:
            out = self._new_result()
            result = self._library.address(out)
        if self._only_step:
            self._only_step(stream, (a, b, bias, result, 0))
        elif self._staged:
            self._run_staged((a, b, bias, result), stream)
        else:
            self._loop(a, b, bias, result, stream)
        return out

    def _loop(self, a: int, b: int, bias: int, out: int, stream: int) -> None:
        scratch = self._new_scratch() if self._new_scratch else None
        for a_offset, b_offset, out_offset in self._call.offsets:
            addresses = a + a_offset, b + b_offset, bias, out + out_offset
            if scratch is None:
                self._program.run(stream, addresses)
            else:
                self._program.run_with(stream, (*addresses, self._library.address(scratch)))

    def _run_staged(self, addresses: tuple[int, ...], stream: int) -> None:
        arrays = [x if x is None else numpy_view(x, slot == OUT) for slot, x in enumerate(self._views(addresses))]
        gpu = self._call.executor
        assert isinstance(gpu, Gpu)
        with gpu.current(), mirrored([x for x in arrays if x is not None], stream) as on_device:
            a, b, bias, out = (0 if x is None else on_device(x).address for x in arrays)
            self._loop(a, b, bias, out, stream)

    def _views(self, addresses: tuple[int, ...]) -> list[Any]:
        return [x and replace(x, address=at) for x, at in zip(self._call.layouts, addresses, strict=True)]

    def _mismatch(self, arrays: tuple[Any, ...], signature: tuple[Any, ...] | None) -> GemmError:
        remedy = "a plan keeps to one layout, type, device and alignment: make another, or call matmul"
        if signature is None:
            kinds = ", ".join(type(array).__name__ for array in arrays if array is not None)
            return GemmError(f"the arrays ({kinds}) are not of the plan's kind, but {remedy}")
        name, got, planned = next(x for x in zip(NAMES, signature, self._signature, strict=True) if x[1] != x[2])
        return GemmError(f"{name} is {got} and was {planned} when planned, but {remedy}")


def describe_all(describe: Any, a: Any, b: Any, bias: Any, out: Any) -> tuple[tuple[int, ...], Any]:
    """The arrays' addresses and their joint signature, which is None if they are not all of `describe`'s library."""
    try:
        a_address, a_key = describe(a)
        b_address, b_key = describe(b)
        bias_address, bias_key = (0, None) if bias is None else describe(bias)
        out_address, out_key = (0, None) if out is None else describe(out)
    except (AttributeError, TypeError, RuntimeError):
        return (), None
    return (a_address, b_address, bias_address, out_address), (a_key, b_key, bias_key, out_key)


def _touching(out: DeviceArray, array: DeviceArray) -> tuple[int, int]:
    """The open range of `out`'s address minus `array`'s within which their spans meet."""
    (out_low, out_high), (low, high) = ([end - x.address for end in byte_bounds(x)] for x in (out, array))
    return low - out_high, high - out_low


def _because(route: Route, reason: str) -> Route:
    return replace(route, reasons=(reason, *route.reasons))
