"""Checks of each kind of call against float64. By way of the heuristic, they reach kernels that `kernels` does not."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import gemm
from descriptors import Feature, architecture
from gemm import reference
from gemm.problem.formats import FORMATS
from gemm.verify.checks import Check, Skipped, torch_on_gpu
from gemm.verify.values import exact_values, require_close, require_equal
from tcgen05.runtime import Gpu

_SHAPE = 296, 520, 328  # several tiles each way, and a multiple of none
_FP8_PAIRS = [("fp8_row", "fp8_tensor"), ("fp8_1x128", "fp8_128x128")]


def call_checks(quick: bool) -> Iterator[Check]:
    yield Check("Calls", "float16, both operands transposed", _transposed)
    yield Check("Calls", "a gate and a residual", _gated)
    yield Check("Calls", "groups of rows", _grouped)
    if not quick:
        yield Check("Calls", "a small result with a long K", _long_sum)
    for a_format, b_format in [*_FP8_PAIRS, *((name, name) for name in FORMATS), ("mxfp8", "mxfp4")]:
        yield Check("Calls", f"{a_format} by {b_format}", partial(_scaled, a_format, b_format))
    for name in ("fp8_1x128", "nvfp4") if quick else (*(name for pair in _FP8_PAIRS for name in pair), *FORMATS):
        yield Check("Calls", f"quantize to {name}", partial(_quantized, name))


def _transposed() -> None:
    m, n, k = _SHAPE
    a, b = (exact_values(*shape).astype(np.float16).T for shape in ((k, m), (n, k)))
    _require_product(gemm.matmul(a, b, backend="generated"), a, b)


def _long_sum() -> None:
    a, b = exact_values(64, 50_000), exact_values(72, 50_000).T
    _require_product(gemm.matmul(a, b, backend="generated"), a, b)


def _gated() -> None:
    m, n, k = _SHAPE
    a, (b, gate), residual = exact_values(m, k), exact_values(2, n, k).mT, exact_values(m, n)
    result = gemm.matmul(a, b, gate=gate, residual=residual, activation="relu", backend="generated")
    exact = reference.reference(a, gate, activation="relu") * reference.reference(a, b) + residual
    require_equal(result, exact.astype(result.dtype), "float64")


def _grouped() -> None:
    m, n, k = _SHAPE
    ends = np.array([3, 3, 170, m], np.int32)
    a, b = exact_values(m, k), exact_values(len(ends), n, k).mT
    result = gemm.grouped_matmul(a, b, ends, backend="generated")
    for rows, weights in zip(np.split(np.arange(m), ends[:-1]), b, strict=True):
        _require_product(result[rows], a[rows], weights)


def _scaled(a_format: str, b_format: str) -> None:
    """Each row has a power of two of its own, so a scale that is read from the wrong place shows."""
    target = architecture(Gpu.get().arch)
    needs_one_of = {Feature.TCGEN05, Feature.MMA_SYNC_SCALED} if a_format in FORMATS else {Feature.TMA}
    if not needs_one_of & target.features:
        raise Skipped(f"{target} cannot multiply this format")
    m, n, k = *_SHAPE[:2], 384
    a, b = (
        gemm.quantize(exact_values(rows, k) * 2 ** (np.arange(rows, dtype=np.float32)[:, None] % 3), name)
        for rows, name in ((m, a_format), (n, b_format))
    )
    result = gemm.scaled_matmul(a, b, out_dtype=np.float32, backend="generated")
    _require_product(result, a.dequantize(), b.dequantize().T)


def _quantized(name: str) -> None:
    values = np.random.default_rng(0).standard_normal((130, 384), np.float32)
    on_gpu = gemm.quantize(torch_on_gpu().from_numpy(values).cuda(), name).dequantize().cpu().numpy()
    require_equal(on_gpu, gemm.quantize(values, name).dequantize(), "the host's")


def _require_product(result: np.ndarray, *terms: Any) -> None:
    require_close(reference.compare(result, *terms), result)
