"""Which kernels can compute a problem on a GPU, best first. Each family of GPUs has a model of its own."""

from types import ModuleType

from descriptors import architecture
from gemm.errors import GemmError
from gemm.heuristics import blackwell, hopper
from gemm.heuristics.request import Request
from gemm.kernels.configs import Config, DirectConfig
from gemm.launches import Choice

__all__ = ["Request", "rank", "stock_configs"]


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    """Every choice that is worth considering, the one expected to be fastest first."""
    if request.k == 0:
        return [Choice(DirectConfig(arch=arch, dtype=request.dtype, fusion=request.fusion))]
    return _family(arch).rank(request, arch, sm_count)


def stock_configs(arch: str, dtype: str) -> list[Config]:
    """The kernels that a bundle holds for operands of `dtype`."""
    return _family(arch).stock_configs(arch, dtype)


def _family(arch: str) -> ModuleType:
    if architecture(arch).has_tcgen05:
        return blackwell
    if architecture(arch).has_wgmma:
        return hopper
    raise GemmError(f"arch is {arch}, and the GEMM kernels need wgmma or tcgen05: use sm_90a or sm_100a")
