"""Runs each kind of Hopper kernel once, plain and fused, as a target for compute-sanitizer and ncu."""

import ml_dtypes
import numpy as np

import gemm
from gemm import reference

SHAPES = [(1, 1000, 2056), (7, 120, 2056), (19, 1000, 1032), (30, 9000, 264), (100, 520, 4104), (250, 2056, 520)]
SHAPES += [(2300, 4104, 200), (2040, 2048, 2056), (690, 4088, 520), (200, 257, 100), (72, 136, 60_000)]

random = np.random.default_rng(0)
for m, n, k in SHAPES:
    a, weights, bias = (random.standard_normal(size).astype(ml_dtypes.bfloat16) for size in ((m, k), (n, k), n))
    for fused in ({}, {"bias": bias, "activation": "silu"}):
        result = gemm.matmul(a, weights.T, backend="generated", **fused)
        assert reference.compare(result, a, weights.T, **fused).wrong == 0
    print(gemm.plan(a, weights.T, backend="generated").explain())
