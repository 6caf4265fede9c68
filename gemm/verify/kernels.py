"""Checks of our kernels against float64, one for each tile that a bundle holds for plain products."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from descriptors import architecture
from gemm import reference
from gemm.dispatch.heuristics import stock_configs
from gemm.kernels.configs import BlackwellConfig
from gemm.kernels.configs.base import Config
from gemm.kernels.configs.few_rows import FewRowsConfig
from gemm.launches import Choice, Problem, gemm_launch
from gemm.verify.checks import Check
from gemm.verify.values import exact_values, require_close
from tcgen05.runtime import Gpu
from tcgen05.virtual import settings

_SHAPE = 2056, 2568, 584  # more tiles than a GPU has SMs, so that persistent kernels loop
_VIRTUAL_SHAPE = 136, 136, 264
_FEW_ROWS = 37  # more than the tallest tile of those kernels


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


def _tile(choice: Choice) -> None:
    cfg, gpu = choice.config, Gpu.get()
    m, n, k = _VIRTUAL_SHAPE if settings.is_active() else _SHAPE
    m = _FEW_ROWS if isinstance(cfg, FewRowsConfig) else m
    activation: Any = cfg.fusion.activation
    a, b, bias, expected = _product(m, n, k, bool(cfg.fusion.bias), activation)
    a_major, b_major = cfg.oriented(*_majors(cfg))
    out = np.full((m, n), np.nan, a.dtype)
    problem = Problem(_laid_out(a, a_major), _laid_out(b, b_major), out, bias, activation=activation)
    gpu.run(gemm_launch(problem, choice, gpu))
    inexact = out != expected.rounded  # the few that need their bounds looked up
    require_close(expected.compare(out[inexact], inexact), out)


@cache
def _product(m: int, n: int, k: int, has_bias: bool, activation: Any) -> tuple[Any, Any, Any, reference.Expected]:
    """A, B, the bias and the answer, which hundreds of tiles share: it takes the host far longer than the GPU."""
    a, b, bias = exact_values(m, k), exact_values(n, k), exact_values(n) if has_bias else None
    return a, b, bias, reference.Expected(a, b.T, a.dtype, bias, activation)


def _laid_out(matrix: np.ndarray, major: str) -> np.ndarray:
    return matrix.copy(order="C" if major == "k" else "F")


def _majors(cfg: Config) -> tuple[str, str]:
    return getattr(cfg, "a_major", "k"), getattr(cfg, "b_major", "k")
