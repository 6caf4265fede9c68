"""The simulator takes any compiler's PTX. Compile a Triton matmul for Blackwell with no GPU, and run it.

Needs triton: pip install ".[examples]"
"""

import numpy as np

from tcgen05 import sim

try:
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
except ImportError:
    raise SystemExit("This example needs Triton: pip install triton") from None


@triton.jit
def matmul(a, b, c, k, SIZE: tl.constexpr, TILE_K: tl.constexpr):
    side, depth = tl.arange(0, SIZE), tl.arange(0, TILE_K)
    sums = tl.zeros((SIZE, SIZE), tl.float32)
    for start in range(0, k, TILE_K):
        left = tl.load(a + side[:, None] * k + (start + depth)[None, :])
        right = tl.load(b + (start + depth)[:, None] * SIZE + side[None, :])
        sums = tl.dot(left, right, sums)
    tl.store(c + side[:, None] * SIZE + side[None, :], sums)


SIZE, K = 128, 128
signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "k": "i32", "SIZE": "constexpr", "TILE_K": "constexpr"}
source = ASTSource(matmul, signature, {"SIZE": SIZE, "TILE_K": 32})
compiled = triton.compile(source, GPUTarget("cuda", 100, 32), {"enable_fp_fusion": True})
assert "tcgen05.mma" in compiled.asm["ptx"]

a, b = np.random.default_rng(0).integers(-3, 4, (2, SIZE, K)).astype(np.float16)
c = np.zeros((SIZE, SIZE), np.float32)
report = sim.run_triton(compiled, [a, b, c, K], grid=1)
assert (c == a @ b).all()
print(f"Exact in the simulator, after {report.instructions} instructions")
for warning in report.warnings:  # what breaks the ISA's letter, but is known to work on silicon
    print(warning)

# The kernel has no masks. Give it a K that is not a whole number of tiles, and it reads past the end.
try:
    sim.run_triton(compiled, [a[:, :100].copy(), b[:100].copy(), c, 100], grid=1)
except sim.SimulationError as error:
    print(f"With K = 100:\n{error}")
    assert error.kind == "out-of-bounds"
else:
    raise AssertionError("the simulator missed the overrun")
