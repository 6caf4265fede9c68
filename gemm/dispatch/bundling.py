"""Which kernels a bundle needs."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from descriptors.smem import Major
from gemm.dispatch.candidates import general_choices
from gemm.dispatch.divisions import kernels_of
from gemm.dispatch.heuristics import Request, engines, extended, modelled_family, rank, stock_configs
from gemm.dispatch.heuristics.request import TYPICAL_SM_COUNT, stock_fusions
from gemm.dispatch.tuning.table import sizes_up_to
from gemm.kernels.configs import Fusion
from gemm.kernels.configs.base import Config
from gemm.kernels.helpers.launches import SliceSum
from gemm.problem.formats import FORMATS, FP8_FORMATS, SCALED_FORMATS, kernel_format

_MAJORS: tuple[Major, ...] = ("k", "mn")
_DECODE_ROWS = (8, 32, 128)
_ALIGNED_COLUMNS = 8  # other widths of the result take other stores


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


def extended_configs(arch: str, dtype: str, b_dtype: str | None = None) -> list[Config | SliceSum]:
    """Every tile for groups, for a SiLU gate and for both; with FP8, for a plain product too. Then their fallbacks."""
    is_plain, is_mx = dtype not in SCALED_FORMATS, dtype in FORMATS
    fusion = Fusion(dtype if is_plain else "bf16", scaled=is_mx)
    dense = Request(1, _ALIGNED_COLUMNS, 1, dtype, fusion=fusion, b_dtype=b_dtype)
    grouped, gated = replace(dense, grouping="m", groups=1), replace(fusion, activation="silu", gated=True)
    stock = [dense, grouped, replace(dense, fusion=gated), replace(grouped, fusion=gated)]
    general = [dense, grouped]
    if is_plain:
        stock += [replace(request, b_major="mn") for request in stock]
        stock += [replace(grouped, grouping="k", a_major="mn", b_major="mn")]
        layouts = itertools.product(("m", "k"), _MAJORS, _MAJORS)
        general = [replace(grouped, grouping=axis, a_major=a, b_major=b) for axis, a, b in layouts]  # type: ignore[arg-type]
    configs: list[Config | SliceSum] = [cfg for one in stock if one.is_extended for cfg in extended.configs(one, arch)]
    if dense.fp8 and (family := modelled_family(dense, arch)):
        configs += [*family.sliced_menu(dense, arch).configs, SliceSum(arch, fusion)]
    sums = Fusion("f32", scaled=is_mx)
    return configs + [general_choices(replace(request, fusion=sums), arch)[0].config for request in general]


def scaled_configs(arch: str, name: str) -> list[Config | SliceSum]:
    """For operands of the format `name`. FP8 by blocks is 1x128 by 128x128, and any other mixture gets a fallback."""
    if name in FORMATS:
        return [*stock_configs(arch, name), *extended_configs(arch, name), scaled_fallback_config(arch, name)]
    own, suffix = kernel_format(name), "_e5m2" if name.endswith("e5m2") else ""
    pair = (f"fp8_1x128{suffix}", f"fp8_128x128{suffix}") if FP8_FORMATS[name].depth else (own, None)
    others = {kernel_format(other) for other, form in FP8_FORMATS.items() if form.element == "e4m3"}
    mixtures = sorted({mixture for other in others for mixture in ((own, other), (other, own))})
    return [*(scaled_fallback_config(arch, *mixture) for mixture in mixtures), *extended_configs(arch, *pair)]


def scaled_fallback_config(arch: str, format_name: str, b_format: str | None = None) -> Config:
    """Plain fp32 sums of two operands with scales."""
    fusion, other = Fusion("f32", scaled=format_name in FORMATS), None if b_format == format_name else b_format
    return general_choices(Request(1, 1, 1, format_name, fusion=fusion, b_dtype=other), arch)[0].config


def slicing_kernels(arch: str, dtype: str) -> list[Config | SliceSum]:
    """Those for a small result with a long K: in a linear layer's layout, and in that of its weights' gradient."""
    kinds = [Request(1, _ALIGNED_COLUMNS, 1, dtype, major, major) for major in _MAJORS]
    menus = [family.sliced_menu(kind, arch) for kind in kinds if (family := modelled_family(kind, arch))]
    sums = [SliceSum(arch, fusion) for fusion in (*stock_fusions(dtype), Fusion("f32"))]
    return [*(cfg for menu in menus for cfg in menu.configs), *sums] if menus else []


def specialised_kernels(requests: Iterable[Request], arch: str, sm_count: int, count: int) -> list[Config | SliceSum]:
    """Those of the heuristic's first `count` choices for each request, at its M and at each smaller M that is tuned."""
    smaller = (replace(request, m=m) for request in requests for m in sizes_up_to(request.m))
    chosen = ((engine, request.fusion) for request in smaller for engine in engines(request, arch, sm_count)[:count])
    return list(dict.fromkeys(kernel for engine, fusion in chosen for kernel in kernels_of(engine, fusion)))
