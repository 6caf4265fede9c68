"""Which kernels a bundle needs."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from descriptors.smem import Major
from gemm.dispatch.candidates import general_choices
from gemm.dispatch.divisions import kernels_of
from gemm.dispatch.heuristics import Request, engines, modelled_family, rank
from gemm.dispatch.heuristics.request import TYPICAL_SM_COUNT, stock_fusions
from gemm.dispatch.tuning.table import sizes_up_to
from gemm.kernels.configs import Fusion
from gemm.kernels.configs.base import Config
from gemm.kernels.helpers.launches import SliceSum

_MAJORS: tuple[Major, ...] = ("k", "mn")
_DECODE_ROWS = (8, 32, 128)


def fallback_configs(arch: str, dtype: str) -> list[Config]:
    """With the copy and the epilogue kernel, these make every call right: plain fp32 sums, for each layout.

    A few more make the usual layouts quick, and keep a product with few rows from running on a handful of SMs.
    """
    plain = Request(1, 4096, 4096, dtype, fusion=Fusion("f32"))
    layouts = [replace(plain, a_major=a, b_major=b, tma_store=False) for a, b in itertools.product(_MAJORS, repeat=2)]
    layouts += [replace(plain, b_major=major) for major in _MAJORS]
    choices = [general_choices(request, arch)[0] for request in layouts]
    choices += [rank(replace(plain, m=m), arch, TYPICAL_SM_COUNT)[0] for m in _DECODE_ROWS]
    return list(dict.fromkeys(choice.config for choice in choices))


def scaled_fallback_config(arch: str, format_name: str) -> Config:
    """The same for two operands of a block-scaled format."""
    return general_choices(Request(1, 1, 1, format_name, fusion=Fusion("f32", scaled=True)), arch)[0].config


def slicing_kernels(arch: str, dtype: str) -> list[Config | SliceSum]:
    """Those for a small result with a long K: in a linear layer's layout, and in that of its weights' gradient."""
    kinds = [Request(1, 4, 1, dtype, major, major) for major in _MAJORS]
    menus = [family.sliced_menu(kind, arch) for kind in kinds if (family := modelled_family(kind, arch))]
    sums = [SliceSum(arch, fusion) for fusion in (*stock_fusions(dtype), Fusion("f32"))]
    return [*(cfg for menu in menus for cfg in menu.configs), *sums] if menus else []


def specialised_kernels(requests: Iterable[Request], arch: str, sm_count: int, count: int) -> list[Config | SliceSum]:
    """Those of the heuristic's first `count` choices for each request, at its M and at each smaller M that is tuned."""
    smaller = (replace(request, m=m) for request in requests for m in sizes_up_to(request.m))
    chosen = ((engine, request.fusion) for request in smaller for engine in engines(request, arch, sm_count)[:count])
    return list(dict.fromkeys(kernel for engine, fusion in chosen for kernel in kernels_of(engine, fusion)))
