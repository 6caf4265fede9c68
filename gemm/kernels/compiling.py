"""Compiles the kernels of this folder, each under a name that does not depend on where its file lies."""

from pathlib import Path
from typing import Any

from gemm.problem import formats
from tcgen05 import runtime
from tcgen05.runtime import Kernel
from tcgen05.runtime.compiling import compile_ours, order_for

_SOURCES = Path(__file__).parent, Path(formats.__file__)

# Bundles know a kernel as "gemm:<function>", but for those of release 0.1, which keep the names that they had then.
_FIRST_NAMES = {
    function: f"gemm.kernels.{module}:{function}"
    for module, function in (
        ("ampere", "ampere_gemm"),
        ("blackwell", "blackwell_gemm"),
        ("cluster_split_k", "cluster_split_k_gemm"),
        ("copy", "copy_to_padded"),
        ("direct", "direct_gemm"),
        ("finish", "finish_sums"),
        ("hopper", "hopper_gemm"),
        ("quantize", "largest_magnitudes"),
        ("quantize", "quantize"),
        ("repack", "repack"),
        ("sm100", "sm100_gemm"),
        ("sm100_split_k", "sm100_split_k_gemm"),
        ("sm120", "sm120_gemm"),
        ("warp_split_k", "warp_split_k_gemm"),
    )
}


def compile_kernel(location: str, *constants: Any, **options: Any) -> Kernel:
    """As `runtime.compile`, for the kernel at "module:function". A user's copy of one is theirs, and is traced."""
    module, _, function = location.partition(":")
    if not module.startswith(f"{__package__}."):
        return runtime.compile(location, *constants, **options)
    name = _FIRST_NAMES.get(function, f"gemm:{function}")
    return compile_ours(location, order_for(name, constants, **options), _SOURCES)
