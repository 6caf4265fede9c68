"""`tcgen05-gemm fit`"""

import statistics
from pathlib import Path
from typing import Annotated

import typer

from gemm.bench.suites import Case, draw
from gemm.cli.common import check_outputs, require_package, with_progress
from gemm.cli.workloads import dense_problem, request_of
from gemm.dispatch.heuristics import costs, modelled_family
from gemm.dispatch.tuning.fitting import Fit
from gemm.dispatch.tuning.survey import Timings, survey
from tcgen05.runtime import Gpu

_SHARES = {"decode": 3, "batch": 10, "prefill": 4, "long-k": 2, "backward": 1}  # a poor choice costs most in a batch
_MOST_FLOPS = 3e12  # beyond this, all good tiles are alike, and slow to time
_HELD_OUT = 4  # one shape in this many
_FP8_SHARE = 4  # one more shape, in FP8, for this many


def fit(
    out: Annotated[Path, typer.Option(help="The file of costs. Those of other GPUs in it are kept.")],
    count: Annotated[int, typer.Option(min=20, max=10_000, help="About how many shapes to time.")] = 320,
    seed: Annotated[int, typer.Option(help="Picks the shapes. Keep it apart from the benchmark's, which is 1.")] = 100,
) -> None:
    """Time our kernels on this GPU, and fit the model that chooses among them. Point TCGEN05_COSTS at the file."""
    check_outputs([out])
    if out.exists():
        costs.read(out)
    gpu = Gpu.get()
    require_package("scipy", "fitting")
    surveyed = [timings_of(case, gpu) for case in with_progress(cases(seed, count), "Timing")]

    before = costs.costs_for(gpu.arch, gpu.name)
    held_out = Fit(surveyed[::_HELD_OUT], gpu.sm_count)
    others = Fit([timings for index, timings in enumerate(surveyed) if index % _HELD_OUT], gpu.sm_count)
    for name, values in (("present", before), ("fitted", others.improved(before))):
        losses = held_out.losses(values)
        typer.echo(
            f"On {len(losses)} held-out shapes, the {name} costs choose a kernel that is "
            f"{statistics.geometric_mean(losses) - 1:.1%} slower than the best, and at worst {max(losses) - 1:.0%}"
        )
    fitted = Fit(surveyed, gpu.sm_count).improved(before)
    in_fp8 = [timings_of(case, gpu) for case in with_progress(fp8_cases(seed, count, gpu.arch), "Timing FP8")]
    if in_fp8:  # apart from the others, so that it cannot pull their costs away
        fitted = Fit(in_fp8, gpu.sm_count).improved(fitted, only=costs.FP8_COSTS)
    costs.merge_into(out, gpu.name, fitted)
    typer.echo(f"{out} holds the costs for {gpu.name}, fitted to all {len(surveyed) + len(in_fp8)} shapes")


def cases(seed: int, count: int) -> list[Case]:
    drawn = (draw(name, seed, count * share // sum(_SHARES.values())) for name, share in _SHARES.items())
    return [case for suite in drawn for case in suite if case.flops <= _MOST_FLOPS]


def fp8_cases(seed: int, count: int, arch: str) -> list[Case]:
    """None, where the model does not choose FP8's kernels."""
    drawn = draw("fp8-blocks", seed, count // _FP8_SHARE)
    return [case for case in drawn if case.flops <= _MOST_FLOPS and modelled_family(request_of(case), arch)]


def timings_of(case: Case, gpu: Gpu) -> Timings:
    return survey(dense_problem(request_of(case)), gpu)
