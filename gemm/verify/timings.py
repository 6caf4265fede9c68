"""Times a few of the benchmark's shapes beside cuBLAS."""

import functools
from collections.abc import Iterator

from gemm.bench.report import Ceilings
from gemm.bench.suites import Case, draw
from gemm.verify.checks import Check, Skipped, torch_on_gpu
from tcgen05.virtual import settings

_SUITES = ("decode", "batch", "prefill")
_ROUNDS = 40


def timing_checks(quick: bool) -> Iterator[Check]:
    for suite in _SUITES:
        for case in draw(suite, seed=0, count=1 if quick else 10):
            yield Check("Speed", f"{suite}: {case.m}, {case.n}, {case.k}", functools.partial(_time, case))


def _time(case: Case) -> str:
    if settings.is_active():
        raise Skipped("times mean nothing on the virtual GPU")
    torch_on_gpu()
    from gemm.bench.measure import measure

    found = measure(case, _ceilings(), "bfloat16", _ROUNDS, triton=False)
    ours, theirs = found.microseconds["ours"], found.microseconds["cuBLAS"]
    rate = case.flops / ours / 1e6
    return f"{found.against_cublas['ours']:.2f}x cuBLAS: {ours:.1f} us against {theirs:.1f} us, {rate:.0f} TFLOP/s"


@functools.cache
def _ceilings() -> Ceilings:
    from gemm.bench.measure import measure_ceilings

    return measure_ceilings()
