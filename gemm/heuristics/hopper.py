"""Chooses among the kernels for GPUs with wgmma."""

from gemm.heuristics.request import Request, stock_fusions
from gemm.kernels.configs import Config, HopperConfig
from gemm.launches import Choice


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    return [Choice(HopperConfig(cluster_m=2, **request.persistent_options))]


def stock_configs(arch: str, dtype: str) -> list[Config]:
    return [
        HopperConfig(cluster_m=2, dtype=dtype, b_major=major, fusion=fusion)
        for major in ("k", "mn")
        for fusion in stock_fusions(dtype)
    ]
