"""Operands whose products are exact in fp32, so that a kernel's result has one right value."""

from contextlib import contextmanager

import ml_dtypes
import numpy as np

from descriptors.integers import round_up
from gemm import reference
from gemm.launches import gemm_launch
from gemm.problem import Problem

DTYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32}
GUARD = -777


def small_integers(shape, dtype="bf16", seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(DTYPES[dtype])


def aligned(values, padding=np.nan, alignment=16):
    """The same values, in rows that start on multiples of just `alignment` bytes, between bytes never to be read."""
    *outer, columns = values.shape
    shift = alignment % 16 // values.itemsize
    padded = np.full((*outer, round_up(columns, 8) + shift), padding, values.dtype)
    padded[..., shift : shift + columns] = values
    return padded[..., shift : shift + columns]


def between_guards(shape, dtype, odd_rows=False):
    """A result with a border of `GUARD`. Its rows are aligned unless `odd_rows`."""
    *stack, m, n = shape
    return np.full((*stack, m + 2, round_up(n, 8) + 16 + odd_rows), GUARD, DTYPES[dtype])[..., 1:-1, 8 : 8 + n]


def check_guards(out):
    """The border of a result from `between_guards` is untouched. This overwrites the result."""
    out[...] = GUARD
    assert (out.base == out.dtype.type(GUARD)).all()


def check_kernel(executor, choice, m, n, k, pdl=False, batches=None, **options):
    """Run one kernel on small integers, and compare with float64. `options` are `gemm_launch`'s."""
    cfg, stack = choice.config, () if batches is None else (batches,)
    n = storable(cfg, n)
    a, b = small_integers((*stack, m, k), cfg.dtype), small_integers((*stack, n, k), cfg.dtype, seed=1)
    sides = cfg.oriented("a", "b")
    a, b = (_laid_out(x, cfg, side) for x, side in zip((a, b), sides, strict=True))
    with guarded_result(cfg, a, b) as rest:
        executor.run(gemm_launch(Problem(a, b, *rest), choice, executor, pdl, **options))


def storable(cfg, n):
    """A TMA store takes only rows that end on 16 bytes. They still end anywhere in a tile."""
    return round_up(n, 8) if getattr(cfg, "tma_store", False) else n


@contextmanager
def guarded_result(cfg, a, b):
    """Gives (out, bias, alpha, activation) for `a @ b.T`. Then checks `out`, and the guards that surround it."""
    fusion, (*stack, m, _), n = cfg.fusion, a.shape, b.shape[-2]
    bias = small_integers((n,), fusion.bias) if fusion.bias else None
    alpha = 0.125 if fusion.scaled else 1.0
    # Kernels that store plainly get unaligned rows for an odd m, since some have a faster way for aligned ones.
    odd = m % 2 and not getattr(cfg, "tma_store", False) and not getattr(cfg, "paired", False)
    out = between_guards((*stack, m, n), fusion.dtype, odd)

    yield out, bias, alpha, fusion.activation

    for index in np.ndindex(*stack):
        terms = a[index], b[index].T, bias, fusion.activation, alpha
        if fusion.activation in (None, "relu"):
            exact = reference.reference(*terms).astype(out.dtype)
            np.testing.assert_array_equal(out[index].astype(np.float32), exact.astype(np.float32))
        else:
            assert reference.compare(out[index], *terms).wrong == 0
    check_guards(out)


def _laid_out(values, cfg, side):
    alignment = getattr(cfg, f"{side}_alignment", 16)
    if getattr(cfg, f"{side}_major", "k") == "k":
        return aligned(values, alignment=alignment)
    return aligned(values.mT, alignment=alignment).mT
