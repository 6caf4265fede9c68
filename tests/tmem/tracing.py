"""Runs a function inside the DSL's tracer without compiling anything, which takes milliseconds."""

from contextlib import suppress

import numpy as np
from cutlass import cute


class _Traced(Exception):
    pass


def while_tracing(function, arch="sm_100a"):
    """What `function()` returns, or raises, when it is called as kernel code for `arch`."""
    results = []

    def host():
        results.append(function())
        raise _Traced

    with suppress(_Traced):
        cute.compile(cute.jit(preprocess=False)(host), options=f"--gpu-arch {arch}")
    return results[0]


def evaluate(layout):
    """Every value of a static CuTe layout, as an array with one axis for each of its top-level modes."""
    grids = np.ix_(*(_offsets(shape, stride) for shape, stride in zip(layout.shape, layout.stride, strict=True)))
    return sum(grids)


def _offsets(shape, stride):
    if not isinstance(shape, tuple):
        return np.arange(shape) * stride
    offsets = np.zeros(1, int)
    for mode in zip(shape, stride, strict=True):  # the first mode moves fastest
        offsets = np.add.outer(_offsets(*mode), offsets).ravel()
    return offsets
