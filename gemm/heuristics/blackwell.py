"""Chooses among the kernels for GPUs with tcgen05."""

from gemm.heuristics.request import Request, stock_fusions
from gemm.kernels.configs import BlackwellConfig, Config
from gemm.launches import Choice


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    return [Choice(BlackwellConfig(arch=arch, **request.persistent_options))]


def stock_configs(arch: str, dtype: str) -> list[Config]:
    return [
        BlackwellConfig(arch=arch, dtype=dtype, b_major=major, fusion=fusion)
        for major in ("k", "mn")
        for fusion in stock_fusions(dtype)
    ]
