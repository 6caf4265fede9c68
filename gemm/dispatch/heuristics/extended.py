"""Chooses among the kernels that take FP8, groups or a gate.

Hopper has modules of its own. The other architectures' tiles have not been timed on a GPU.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from descriptors import architecture
from descriptors.integers import ceil_div
from gemm.dispatch.heuristics import hopper_extended, hopper_groups
from gemm.dispatch.heuristics.request import Request, buildable
from gemm.dispatch.heuristics.waves import by_cost
from gemm.kernels.configs import AmpereConfig, Sm100Config, Sm120Config
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.kernels.configs.tiled import TiledConfig
from gemm.launches import Choice
from gemm.problem.formats import FP8_BLOCK, scaled_kind

_PAIR = {"cta_group": 2, "cluster_m": 2}
_SMALL = {"tile_m": 64, "tile_n": 64, "tile_k": 64, "warp_m": 32, "warp_n": 32}

_SM100_TILES = [{"tile_n": 128}, {"tile_n": 256}, {"tile_n": 128, **_PAIR}, {"tile_n": 256, **_PAIR}]
_SM100_SWAPPED = {"tile_n": 32, "swapped": True}
_SM120_TILES = [{"warp_m": 32}, _SMALL]
_AMPERE_TILES = [{"blocks_per_sm": 2}, _SMALL | {"blocks_per_sm": 2}]

_PRODUCTS_PER_CLOCK = {Sm100Config: 4096, Sm120Config: 512, AmpereConfig: 1024}  # of 16-bit elements, in one SM


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    """Nothing, if no tile can fuse the request's gate."""
    if architecture(arch).has_wgmma and request.grouping != "k":
        return (hopper_groups if request.grouping else hopper_extended).rank(request, arch, sm_count)
    if not (tiles := _untimed_configs(request, arch)):
        return []
    rate = _PRODUCTS_PER_CLOCK[type(tiles[0])] * (1 if request.dtype in ("f16", "bf16") else 2)
    if request.grouping == "m":  # as if the groups were equal
        request = replace(request, m=ceil_div(request.m, request.groups), batches=request.groups)
    return by_cost(tiles, request, sm_count, rate, least_rows=128 if architecture(arch).has_tcgen05 else 1)


def configs(request: Request, arch: str) -> Sequence[TiledConfig]:
    """Every kernel that `rank` may offer for these types, layouts and epilogue, whatever the shape."""
    if architecture(arch).has_wgmma and request.grouping != "k":
        return hopper_groups.configs(request, arch) if request.grouping else hopper_extended.menu(request, arch).configs
    return _untimed_configs(request, arch)


def _untimed_configs(request: Request, arch: str) -> list[PersistentConfig]:
    target = architecture(arch)
    if request.grouping == "k" or not target.has_tma:  # TMA cannot stop at the end of a group along K
        options = request.persistent_options | {"arch": arch, "tma_store": False}
        return buildable(AmpereConfig, (options | tile for tile in _AMPERE_TILES))
    if target.has_tcgen05:
        return buildable(Sm100Config, _sm100_options(request, arch))
    options = request.persistent_options | {"arch": arch, "b_dtype": request.b_dtype}
    depth = {} if request.dtype in ("f16", "bf16") else {"tile_k": FP8_BLOCK}
    return buildable(Sm120Config, (options | tile | depth for tile in _SM120_TILES))


def _sm100_options(request: Request, arch: str) -> Iterator[dict[str, Any]]:
    """A stage is one 128-byte line deep."""
    is_plain = request.dtype in ("f16", "bf16")
    is_fp4 = not is_plain and scaled_kind(request.dtype, request.b_dtype or request.dtype).startswith("mxf4")
    common = {"arch": arch, "tile_k": 64 if is_plain else 256 if is_fp4 else 128}
    common |= {"scheduler": "static"} if request.grouping else {}
    for tile in _SM100_TILES if request.block_scaled else [*_SM100_TILES, _SM100_SWAPPED]:
        seen = request.transposed() if "swapped" in tile else request
        yield seen.persistent_options | {"b_dtype": seen.b_dtype} | common | tile
