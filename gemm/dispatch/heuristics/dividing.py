"""Finds the ways to divide a product among launches that fill the GPU better than one launch does."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

from descriptors.integers import ceil_div
from gemm.dispatch.divisions import Axis, Division, Head
from gemm.dispatch.heuristics.menus import Estimate, Menu
from gemm.dispatch.heuristics.request import Request
from gemm.kernels.configs.persistent import PersistentConfig
from gemm.problem.formats import FP8_FORMATS

_MARGIN = 1.02  # by which a division must beat one launch, since the model is no more exact than that
_WORK_THAT_REPAYS_A_HEAD = 2**35  # multiply-adds: about 100 us on an H100
_HEADS = 3
_IDLE_SHARE = 0.03  # of the whole launch, below which its last wave is full enough


class Divided(NamedTuple):
    cycles: float
    division: Division


def worthwhile(request: Request, family: ModuleType, arch: str, sm_count: int) -> list[Division]:
    """Those that are expected to beat every single launch, quickest first."""
    if not (found := divisions(request, family, arch, sm_count)):
        return []
    single = min((e.cycles for e in family.menu(request, arch).ranked(request, sm_count, 1)), default=float("inf"))
    return [division for cycles, division in found if cycles * _MARGIN < single]


def divisions(request: Request, family: ModuleType, arch: str, sm_count: int) -> list[Divided]:
    """All that are worth a thought, quickest first. `family` has the menus of this GPU's kernels."""
    if request.batches > 1 or request.batch_invariant:
        return []
    sliced: Menu = family.sliced_menu(request, arch)
    found = [Divided(cycles, Division(choice, slices)) for cycles, choice, slices in sliced.ranked(request, sm_count)]
    # The rest of the result does not know its place in the whole, which some activations ask for.
    if request.m * request.n * request.k >= _WORK_THAT_REPAYS_A_HEAD and not request.fusion.sees_place:
        menu: Menu = family.menu(request, arch)
        for cycles, head, rest in _heads(request, menu, sm_count):
            best = min((e for one in (menu, sliced) for e in one.ranked(rest, sm_count, 1)), key=_cycles)
            found.append(Divided(cycles + best.cycles, Division(best.choice, best.slices, head)))
    return sorted(found, key=_cycles)


def _heads(request: Request, menu: Menu, sm_count: int) -> Iterator[tuple[float, Head, Request]]:
    """For each of the best kernels: its whole waves' cycles, the rows or columns that they cover, and what is left."""
    for _, choice, _ in menu.ranked(request, sm_count, _HEADS):
        if not isinstance(cfg := choice.config, PersistentConfig):
            continue
        height, width = cfg.oriented(cfg.cover_m * cfg.cluster_m, cfg.cover_n * cfg.cluster_n)
        down, across, wave = ceil_div(request.m, height), ceil_div(request.n, width), sm_count // cfg.cluster_size
        whole = down * across // wave * wave
        if whole + wave - down * across < _IDLE_SHARE * down * across:
            continue
        extents: dict[Axis, int] = {"rows": whole // across * height, "columns": whole // down * width}
        for (axis, covered), name in zip(extents.items(), cfg.oriented(*cfg.formats), strict=True):
            extent = covered - covered % (FP8_FORMATS[name].scale_rows if cfg.fp8 else 1)  # the rest starts a block
            head, rest = parts(request, axis, extent)
            if extent > 0 and rest.m > 0 and rest.n > 0:
                (estimate,) = Menu([cfg]).ranked(head, sm_count)
                yield estimate.cycles, Head(estimate.choice, axis, extent), rest


def parts(request: Request, axis: Axis, extent: int) -> tuple[Request, Request]:
    """The request's first `extent` rows or columns, and the others."""
    if axis == "rows":
        return replace(request, m=extent), replace(request, m=request.m - extent)
    return replace(request, n=extent), replace(request, n=request.n - extent)


def _cycles(estimate: Estimate | Divided) -> float:
    return estimate.cycles
