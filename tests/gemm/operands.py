"""Operands whose products are exact in fp32, so that a kernel's result has one right value."""

import ml_dtypes
import numpy as np

from gemm import reference
from gemm.launches import gemm_launch
from gemm.problem import Problem

DTYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32}
GUARD = -777


def small_integers(shape, dtype="bf16", seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(DTYPES[dtype])


def aligned(values, padding=np.nan):
    """The same matrix, in rows padded to 16 bytes with something that must never be read."""
    rows, columns = values.shape
    padded = np.full((rows, -(-columns // 8) * 8), padding, values.dtype)
    padded[:, :columns] = values
    return padded[:, :columns]


def check_kernel(executor, choice, m, n, k, pdl=False):
    """Run one kernel on small integers, into a view between guards, and compare with float64."""
    cfg, fusion = choice.config, choice.config.fusion
    a, b = small_integers((m, k), cfg.dtype), small_integers((n, k), cfg.dtype, seed=1)
    majors = getattr(cfg, "a_major", "k"), getattr(cfg, "b_major", "k")
    majors = majors[::-1] if getattr(cfg, "swapped", False) else majors
    a, b = (aligned(x) if major == "k" else aligned(x.T).T for x, major in zip((a, b), majors, strict=True))
    bias = small_integers((n,), fusion.bias) if fusion.bias else None
    alpha = 0.125 if fusion.scaled else 1.0
    odd = not getattr(cfg, "tma_store", False) and not getattr(cfg, "paired", False)
    guarded = np.full((m + 2, -(-n // 8) * 8 + 16 + odd), GUARD, DTYPES[fusion.dtype])
    out = guarded[1:-1, 8 : 8 + n]

    executor.run(gemm_launch(Problem(a, b, out, bias, alpha, fusion.activation), choice, executor, pdl))

    if fusion.activation in (None, "relu"):
        exact = reference.reference(a, b.T, bias, fusion.activation, alpha).astype(out.dtype)
        np.testing.assert_array_equal(out.astype(np.float32), exact.astype(np.float32))
    else:
        assert reference.compare(out, a, b.T, bias, fusion.activation, alpha).wrong == 0
    out[...] = GUARD
    assert (guarded == guarded.dtype.type(GUARD)).all()
