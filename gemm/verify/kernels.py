"""Checks of our kernels against float64: each tile that a bundle holds, and each kind of call."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

import gemm
from descriptors import Feature, architecture
from gemm import reference
from gemm.dispatch.heuristics import stock_configs
from gemm.kernels.configs import BlackwellConfig
from gemm.kernels.configs.base import Config
from gemm.kernels.configs.few_rows import FewRowsConfig
from gemm.launches import Choice, Problem, gemm_launch
from gemm.problem.formats import FORMATS
from gemm.verify.checks import Check, Failed, Skipped
from tcgen05.runtime import Gpu
from tcgen05.virtual import settings

_SHAPE = 296, 520, 328  # several tiles each way, and a multiple of none
_LARGE_SHAPE = 2056, 2568, 584  # more tiles than a GPU has SMs, so that persistent kernels loop
_VIRTUAL_SHAPE = 136, 136, 264
_FEW_ROWS = 37  # more than the tallest tile of those kernels
_FP8_PAIRS = [("fp8_row", "fp8_tensor"), ("fp8_1x128", "fp8_128x128")]
_VALUES = (-1, -0.5, 0, 0.5, 1)


def kernel_checks(arch: str, quick: bool) -> Iterator[Check]:
    """With `quick`, there is one tile for each kernel, and one more if it can use CTA pairs."""
    configs = stock_configs(arch, "bf16") + ([BlackwellConfig(arch=arch)] if architecture(arch).has_tcgen05 else [])
    if quick:
        configs = list({(cfg.KERNEL, getattr(cfg, "cta_group", 1)): cfg for cfg in reversed(configs)}.values())
    for cfg in configs:
        choice = Choice(cfg, splits=2 if cfg.clustered else 1)
        traits = ["MN-major"] * ("mn" in _majors(cfg)) + ["bias and SiLU"] * bool(cfg.fusion.bias)
        traits += ["narrow loads"] * (getattr(cfg, "a_alignment", 16) < 16)
        yield Check("Kernels", ", ".join([choice.name, *traits]), partial(_tile, choice))


def call_checks(quick: bool) -> Iterator[Check]:
    """These reach the kernels that `kernel_checks` does not, by way of the heuristic."""
    yield Check("Calls", "float16, both operands transposed", _transposed)
    yield Check("Calls", "a gate and a residual", _gated)
    yield Check("Calls", "groups of rows", _grouped)
    if not quick:
        yield Check("Calls", "a small result with a long K", _long_sum)
    for a_format, b_format in [*_FP8_PAIRS, *((name, name) for name in FORMATS), ("mxfp8", "mxfp4")]:
        yield Check("Calls", f"{a_format} by {b_format}", partial(_scaled, a_format, b_format))
    for name in ("fp8_1x128", "nvfp4") if quick else (*(name for pair in _FP8_PAIRS for name in pair), *FORMATS):
        yield Check("Calls", f"quantize to {name}", partial(_quantized, name))


def torch_on_gpu() -> Any:
    try:
        import torch
    except ImportError:
        raise Skipped("it needs torch: pip install torch") from None
    if not torch.cuda.is_available():
        raise Skipped("this torch cannot use the GPU: install its CUDA build")
    return torch


def _tile(choice: Choice) -> None:
    cfg, gpu = choice.config, Gpu.get()
    m, n, k = _VIRTUAL_SHAPE if settings.is_active() else _LARGE_SHAPE
    m = _FEW_ROWS if isinstance(cfg, FewRowsConfig) else m
    activation: Any = cfg.fusion.activation
    a, b, bias, expected = _product(m, n, k, bool(cfg.fusion.bias), activation)
    a_major, b_major = cfg.oriented(*_majors(cfg))
    out = np.full((m, n), np.nan, a.dtype)
    problem = Problem(_laid_out(a, a_major), _laid_out(b, b_major), out, bias, activation=activation)
    gpu.run(gemm_launch(problem, choice, gpu))
    inexact = out != expected.rounded  # the few that need their bounds looked up
    _require_close(expected.compare(out[inexact], inexact), out)


@cache
def _product(m: int, n: int, k: int, has_bias: bool, activation: Any) -> tuple[Any, Any, Any, reference.Expected]:
    """A, B, the bias and the answer, which hundreds of tiles share: it takes the host far longer than the GPU."""
    a, b, bias = _exact(m, k), _exact(n, k), _exact(n) if has_bias else None
    return a, b, bias, reference.Expected(a, b.T, a.dtype, bias, activation)


def _laid_out(matrix: np.ndarray, major: str) -> np.ndarray:
    return matrix.copy(order="C" if major == "k" else "F")


def _transposed() -> None:
    m, n, k = _SHAPE
    a, b = (_exact(*shape).astype(np.float16).T for shape in ((k, m), (n, k)))
    _require_product(gemm.matmul(a, b, backend="generated"), a, b)


def _long_sum() -> None:
    a, b = _exact(64, 50_000), _exact(72, 50_000).T
    _require_product(gemm.matmul(a, b, backend="generated"), a, b)


def _gated() -> None:
    m, n, k = _SHAPE
    a, (b, gate), residual = _exact(m, k), _exact(2, n, k).mT, _exact(m, n)
    result = gemm.matmul(a, b, gate=gate, residual=residual, activation="relu", backend="generated")
    exact = reference.reference(a, gate, activation="relu") * reference.reference(a, b) + residual
    require_equal(result, exact.astype(result.dtype), "float64")


def _grouped() -> None:
    m, n, k = _SHAPE
    ends = np.array([3, 3, 170, m], np.int32)
    a, b = _exact(m, k), _exact(len(ends), n, k).mT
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
        gemm.quantize(_exact(rows, k) * 2 ** (np.arange(rows, dtype=np.float32)[:, None] % 3), name)
        for rows, name in ((m, a_format), (n, b_format))
    )
    result = gemm.scaled_matmul(a, b, out_dtype=np.float32, backend="generated")
    _require_product(result, a.dequantize(), b.dequantize().T)


def _quantized(name: str) -> None:
    values = np.random.default_rng(0).standard_normal((130, 384), np.float32)
    on_gpu = gemm.quantize(torch_on_gpu().from_numpy(values).cuda(), name).dequantize().cpu().numpy()
    require_equal(on_gpu, gemm.quantize(values, name).dequantize(), "the host's")


def require_equal(result: np.ndarray, expected: np.ndarray, source: str) -> None:
    if len(wrong := np.argwhere(result != expected)):
        first = tuple(wrong[0].tolist())
        raise Failed(
            f"{len(wrong)} of {result.size} elements differ from {source}; "
            f"the first, at {first}, is {result[first]} and not {expected[first]}"
        )


def _require_product(result: np.ndarray, *terms: Any) -> None:
    _require_close(reference.compare(result, *terms), result)


def _require_close(found: reference.Comparison, result: np.ndarray) -> None:
    if found.wrong:
        raise Failed(f"{found.wrong} of {result.size} elements are wrong, by up to {found.largest_error:.3g}")


def _majors(cfg: Config) -> tuple[str, str]:
    return getattr(cfg, "a_major", "k"), getattr(cfg, "b_major", "k")


def _exact(*shape: int) -> np.ndarray:
    """Random values whose products and sums need no rounding in fp32."""
    return np.random.default_rng(shape).choice(_VALUES, shape).astype(ml_dtypes.bfloat16)
