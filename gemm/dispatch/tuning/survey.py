"""Times the likely kernels for a problem on a GPU, as data to fit the time model to."""

from typing import NamedTuple

from gemm.dispatch.candidates import is_held
from gemm.dispatch.divisions import Division, kernels_of
from gemm.dispatch.heuristics import Request, dividing, modelled_family
from gemm.dispatch.heuristics.request import request_for
from gemm.dispatch.routes import Route
from gemm.dispatch.tuning.trial import Trial
from gemm.errors import GemmError
from gemm.problem import Problem
from tcgen05.runtime import Gpu

_CANDIDATES = 36
_HOPELESS = 1.6  # times the best estimate


class Timings(NamedTuple):
    request: Request
    microseconds: dict[Division, float]
    """A single launch is a division with no head and one slice."""


def survey(problem: Problem, gpu: Gpu) -> Timings:
    """Where there is no compiler, it takes only the kernels that the bundle holds."""
    request = request_for(problem, gpu.name)
    likely = [x for x in candidates(request, gpu.arch, gpu.sm_count) if is_held(*kernels_of(x, request.fusion))]
    if not likely:
        raise GemmError(f"the bundle has no kernel to time at {request.m} x {request.n} x {request.k}: build it anew")
    with Trial(problem, gpu) as trial:
        times = trial.times(problem.m, {division.name: Route(division) for division in likely})
    return Timings(request, {division: times[division.name] for division in likely})


def candidates(request: Request, arch: str, sm_count: int) -> list[Division]:
    """The ways to compute it that the present costs think best."""
    if (family := modelled_family(request, arch)) is None:
        raise GemmError(f"the time model is for wgmma and tcgen05 kernels, which {arch} lacks: use `tune` instead")
    single = family.menu(request, arch).ranked(request, sm_count)
    found = [(cycles, Division(choice)) for cycles, choice, _ in single]
    found = sorted([*found, *dividing.divisions(request, family, arch, sm_count)], key=lambda pair: pair[0])
    return [division for cycles, division in found[:_CANDIDATES] if cycles < _HOPELESS * found[0][0]]
