"""Blackwell's tensor-core instructions for CuTe DSL kernels.

`tcgen05.mma` is the typed interface. The names of `tcgen05.tilelang` are also here, so that code written for
TileLang needs only its import changed. Everything loads on first use: importing this package loads no DSL.
"""

from typing import TYPE_CHECKING

from tmem.lazy import lazy_attributes

if TYPE_CHECKING:
    from tcgen05 import mma
    from tcgen05.device_descriptors import Tcgen05SmemDescriptor, pack_on_device
    from tcgen05.tile import SharedTile
    from tcgen05.tilelang import (
        initialize_tcgen05_descriptor,
        tcgen05_after_thread_sync,
        tcgen05_before_thread_sync,
        tcgen05_cp_warpx4,
        tcgen05_ld_16dp64bNx,
        tcgen05_ld_16dp128bNx,
        tcgen05_ld_16dp256bNx,
        tcgen05_ld_32dp32bNx,
        tcgen05_ld_32dp64bNx,
        tcgen05_ld_32dp128bNx,
        tcgen05_ld_32dp256bNx,
        tcgen05_mma_arrive,
        tcgen05_sf_warp_transpose,
        tcgen05_st_16dp64bNx,
        tcgen05_st_16dp128bNx,
        tcgen05_st_16dp256bNx,
        tcgen05_st_32dp32bNx,
        tcgen05_st_32dp64bNx,
        tcgen05_st_32dp128bNx,
        tcgen05_st_32dp256bNx,
        tcgen05mma_blockscaled_ss,
        tcgen05mma_ss,
        tcgen05mma_ts,
        tcgen05mma_ws_ss,
        tmem_allocate,
        tmem_deallocate,
    )
    from tmem.fences import fence_after_thread_sync, fence_before_thread_sync
else:
    __getattr__, __dir__ = lazy_attributes(
        __name__,
        modules=("tmem.fences", "tcgen05.tile", "tcgen05.device_descriptors", "tcgen05.tilelang"),
        submodules=("mma", "pipeline", "ptx", "runtime", "sim"),
    )

__all__ = [
    "SharedTile",
    "Tcgen05SmemDescriptor",
    "fence_after_thread_sync",
    "fence_before_thread_sync",
    "initialize_tcgen05_descriptor",
    "mma",
    "pack_on_device",
    "tcgen05_after_thread_sync",
    "tcgen05_before_thread_sync",
    "tcgen05_cp_warpx4",
    "tcgen05_ld_16dp64bNx",
    "tcgen05_ld_16dp128bNx",
    "tcgen05_ld_16dp256bNx",
    "tcgen05_ld_32dp32bNx",
    "tcgen05_ld_32dp64bNx",
    "tcgen05_ld_32dp128bNx",
    "tcgen05_ld_32dp256bNx",
    "tcgen05_mma_arrive",
    "tcgen05_sf_warp_transpose",
    "tcgen05_st_16dp64bNx",
    "tcgen05_st_16dp128bNx",
    "tcgen05_st_16dp256bNx",
    "tcgen05_st_32dp32bNx",
    "tcgen05_st_32dp64bNx",
    "tcgen05_st_32dp128bNx",
    "tcgen05_st_32dp256bNx",
    "tcgen05mma_blockscaled_ss",
    "tcgen05mma_ss",
    "tcgen05mma_ts",
    "tcgen05mma_ws_ss",
    "tmem_allocate",
    "tmem_deallocate",
]
