"""`Plan`: a product that its caller holds, and so need not be looked up for each call."""

from typing import Any

from gemm.calls import NAMES
from gemm.errors import GemmError
from gemm.launches import Choice
from gemm.libraries import Torch
from gemm.products import Product, describe_all
from gemm.torch_guard import TorchGuard
from gemm.tracing import needs_operator, through_operator
from tcgen05.runtime import Gpu


class Plan:
    """A product that is ready to run on any arrays with the shapes, strides, types, device and 16-byte alignment
    of those that `gemm.plan` was given. Threads and streams may share it."""

    def __init__(self, product: Product) -> None:
        self._product, self._run = product, product.run
        self._guard = TorchGuard() if isinstance(product.library, Torch) else None

    @property
    def backend(self) -> str:
        """What runs the product: "generated", "cublaslt" or "sim"."""
        if not isinstance(self._product.call.executor, Gpu):
            return "sim"
        return "generated" if isinstance(self._product.route.engine, Choice | None) else "cublaslt"

    def explain(self) -> str:
        """Which kernels run, and why."""
        product = self._product
        problem, program, turns = product.call.problem, product.program, len(product.call.offsets)
        stack = f"{problem.batches} x " if problem.batches > 1 else ""
        lines = [
            f"{stack}M, N, K = {problem.m}, {problem.n}, {problem.k} in {problem.a.dtype} on {program.executor.name}"
        ]
        lines += [f"  {number}. {text}" for number, text in enumerate(program.descriptions, 1)]
        lines += [f"  Why: {'; '.join(product.route.reasons)}."]
        if turns > 1:
            lines += [f"  This runs {turns} times, as no single stride walks all the batch axes."]
        if program.scratch_bytes:
            lines += [f"  Each call borrows {program.scratch_bytes:,} bytes."]
        if product.staged:
            lines += ["  The arrays are on the host, so each call copies them to the GPU and waits."]
        return "\n".join(lines)

    def __call__(self, a: Any, b: Any, *, bias: Any = None, out: Any = None, stream: Any = None) -> Any:
        guard = self._guard
        if guard is not None and not guard.is_compiling() and (known := guard.addresses(a, b, bias, out)):
            return self._run(a, b, bias, out, known, stream)
        if needs_operator(a, b, bias, out):
            return through_operator(a, b, bias, out, stream, self._product.call.options)
        addresses, signature = describe_all(self._product.library.describe, a, b, bias, out)
        if signature != self._product.signature:
            raise self._mismatch((a, b, bias, out), signature)
        if guard is not None:
            guard.remember(a, b, bias, out, addresses)
        return self._run(a, b, bias, out, addresses, stream)

    def _mismatch(self, arrays: tuple[Any, ...], signature: tuple[Any, ...] | None) -> GemmError:
        remedy = "a plan keeps to one layout, type, device and alignment: make another, or call matmul"
        if signature is None:
            kinds = ", ".join(type(array).__name__ for array in arrays if array is not None)
            return GemmError(f"the arrays ({kinds}) are not of the plan's kind, but {remedy}")
        name, got, planned = next(
            x for x in zip(NAMES, signature, self._product.signature, strict=True) if x[1] != x[2]
        )
        return GemmError(f"{name} is {got} and was {planned} when planned, but {remedy}")
