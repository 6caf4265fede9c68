"""Which kernels can compute a problem on a GPU, best first."""

from types import ModuleType

from descriptors import Feature, architecture
from gemm.dispatch.divisions import Division
from gemm.dispatch.heuristics import ampere, blackwell, dividing, extended, hopper, hopper_extended, sm120
from gemm.dispatch.heuristics.request import Request, stock_fusions
from gemm.errors import GemmError
from gemm.kernels.configs.base import Config
from gemm.launches import Choice
from gemm.problem.formats import FORMATS, FP8_FORMATS


def rank(request: Request, arch: str, sm_count: int) -> list[Choice]:
    """Every choice that is worth considering, the one expected to be fastest first.

    There is none if no kernel fuses the request's epilogue.
    """
    if request.k == 0:
        return [Choice(ampere.universal(request, arch))]
    family = _family(arch, request.dtype)
    choices = (extended if request.is_extended else family if request.aligned else ampere).rank(request, arch, sm_count)
    return [choice for choice in choices if choice.sums_in_order or not request.batch_invariant]


def engines(request: Request, arch: str, sm_count: int) -> list[Choice | Division]:
    """`rank`, after the divisions among several launches that are expected to beat all of it."""
    family = modelled_family(request, arch)
    return [*(dividing.worthwhile(request, family, arch, sm_count) if family else ()), *rank(request, arch, sm_count)]


def modelled_family(request: Request, arch: str) -> ModuleType | None:
    """The module with the menus of kernels for this request, if the time model covers it."""
    if not request.aligned or request.k == 0 or request.block_scaled or request.grouping:
        return None
    family = _family(arch, request.dtype)
    if request.is_extended:
        return hopper_extended if family is hopper else None
    return family if family in (hopper, blackwell) else None


def stock_configs(arch: str, dtype: str) -> list[Config]:
    """The kernels that a bundle holds for operands of `dtype`, which may be a block-scaled format."""
    configs = _family(arch, dtype).stock_configs(arch, dtype)
    if dtype in FORMATS:
        return configs
    return configs + [ampere.universal(Request(1, 1, 1, dtype, fusion=fusion), arch) for fusion in stock_fusions(dtype)]


def _family(arch: str, dtype: str) -> ModuleType:
    target = architecture(arch)
    if target.has_tcgen05:
        return blackwell
    if dtype in FORMATS and Feature.MMA_SYNC_SCALED not in target.features:
        raise GemmError(
            f"the operands are {dtype}, but {target} has no block-scaled MMA: "
            "use a Blackwell GPU or backend='sim' with arch='sm_100a', or dequantize() them for matmul"
        )
    if dtype in FP8_FORMATS and not target.has_tma:
        raise GemmError(
            f"the operands are {dtype}, but our FP8 kernels need TMA, which {target} lacks: "
            "use a Hopper or later GPU, or dequantize() them for matmul"
        )
    return hopper if target.has_wgmma else sm120 if target.has_tma else ampere
