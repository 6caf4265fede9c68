"""Fuse a function of your own into the GEMM. It takes one fp32 sum, and runs before the result is rounded.

With no GPU, `matmul` warns once that it is simulating.
"""

import cutlass
import numpy as np

import gemm


def squared_relu(x: cutlass.Float32) -> cutlass.Float32:
    positive = cutlass.max(x, 0.0)
    return positive * positive


random = np.random.default_rng(0)
x, weights, bias = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((200, 64), (264, 64), 264))

y = gemm.matmul(x, weights.T, bias=bias, alpha=0.5, activation=squared_relu, out_dtype=np.float32)

assert (y == np.maximum(0.5 * x.astype(np.float32) @ weights.T + bias, 0) ** 2).all()
print("relu(x @ W.T / 2 + bias) ** 2 is exact")
