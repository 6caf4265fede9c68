"""Wraps a few lines of PTX in a kernel, for tests of one rule at a time."""

import re

import numpy as np
import pytest

from tcgen05 import sim

LANES = """.reg .pred %first, %lead; .reg .b32 %lane;
mov.u32 %lane, %laneid; setp.eq.u32 %lead, %lane, 0; setp.eq.u32 %first, %t, 0;"""
SYNC = "bar.warp.sync -1;"
EVERYONE = "barrier.cluster.arrive; barrier.cluster.wait;"


def module(body, target="sm_100a", before="", directives=""):
    """The body finds its thread in %t, its CTA in %cta, `out` in %base, out[%t] at %out, and shared[%t] at %mine."""
    return f""".version 8.8
.target {target}
.address_size 64
{before}
.visible .entry snippet(.param .u64 out) {directives} {{
.shared .align 1024 .b8 shared[32768];
.reg .b32 %r<40>, %t, %cta, %mine, %smem; .reg .b64 %q<8>, %base, %out; .reg .b16 %h<8>; .reg .pred %p<8>;
mov.u32 %t, %tid.x; mov.u32 %cta, %ctaid.x; mov.u32 %smem, shared; mad.lo.u32 %mine, %t, 4, %smem;
ld.param.u64 %base, [out]; mad.wide.u32 %out, %t, 4, %base;
{body}
}}"""


def run(body, block=32, grid=1, out=None, target="sm_100a", before="", **options):
    """Returns `out`. A warning fails the test."""
    out = np.zeros(1024, np.int32) if out is None else out
    report = sim.run(module(body, target, before), [out], grid=grid, block=block, **options)
    assert report.warnings == []
    return out


def warns(kind, words, body, block=32, grid=1, target="sm_100a", **options):
    """One warning and no error, on every seed. Returns `out`."""
    for seed in range(4):
        out = np.zeros(1024, np.int32)
        (warning,) = sim.run(module(body, target), [out], grid=grid, block=block, seed=seed, **options).warnings
        assert warning.kind == kind and re.search(words, warning.message), warning
    return out


def fails(kind, words, body, **options):
    """The same error on every seed."""
    for seed in range(6):
        with pytest.raises(sim.SimulationError, match=words) as caught:
            run(body, seed=seed, **options)
        assert caught.value.kind == kind, caught.value
    return caught.value


def findings(body, out=None, block=32, grid=1, target="sm_100a", directives="", **options):
    """Any errors, and then the warnings."""
    out = np.zeros(1024, np.int32) if out is None else out
    try:
        report = sim.run(module(body, target, directives=directives), [out], grid=grid, block=block, **options)
    except sim.SimulationError as error:
        return [error, *error.errors, *error.warnings]
    return [*report.errors, *report.warnings]


def twins(kinds, words, body, right, wrong="", directives="", make_out=lambda: None, **options):
    """With `right` for each STEP there is no finding, and with `wrong` there is this one, on every seed."""
    for seed in range(3):
        clean, found = (
            findings(
                body.replace("STEP", step),
                make_out(),
                directives=directives.replace("STEP", step),
                seed=seed,
                **options,
            )
            for step in (right, wrong)
        )
        assert not clean, clean[0]
        named = [finding for finding in found if finding.kind in kinds.split() and re.search(words, finding.message)]
        assert named, found[0] if found else "no finding"


def wait(address, parity, how=""):
    return f"{{ again: mbarrier.try_wait.parity{how}.shared.b64 %p7, [{address}], {parity}; @!%p7 bra again; }}"
