"""NVFP4: four-bit elements, with an fp8 scale for every 16 of them, which the tensor core applies by itself.

Scales reach it through tensor memory. They are stored in blocks of 128 rows by 4, which `tcgen05.cp` moves as they are.
From here on, the rings of `tcgen05.pipeline` stand in for the barriers of examples 6 and 7: see docs/guide.md.
"""

import ml_dtypes
import numpy as np
from cutlass import Uint8, Uint32, cute

import tmem
from descriptors import InstructionDescriptor, ScaleLayout, TileLayout
from tcgen05 import mma, runtime
from tcgen05.pipeline import Columns, Mma, Pipeline, Ring, TileStore, Tma
from tcgen05.ptx import Global, TensorMapParameter, loop

SIZE, TILE_K, BLOCK = 128, 256, 16
INSTRUCTION = InstructionDescriptor("mxf4nvf4", m=SIZE, n=SIZE, a="e2m1", b="e2m1", scale="ue4m3", scale_block=BLOCK)
TILE, SCALES = TileLayout(SIZE, TILE_K, "e2m1"), ScaleLayout(SIZE, TILE_K // BLOCK)
ARRANGEMENTS = {f"{operand}_scales": tmem.ScaleColumns(INSTRUCTION, operand) for operand in "ab"}
STAGE = {"a": TILE, "b": TILE, "a_scales": SCALES, "b_scales": SCALES}
SLOT = {name: Columns(arrangement.columns(TILE_K)) for name, arrangement in ARRANGEMENTS.items()}

PIPELINE = Pipeline("sm_100a")
STORE, LOAD, MULTIPLY = PIPELINE.role("store", warps=4), PIPELINE.role("load"), PIPELINE.role("multiply")
OPERANDS = Ring(PIPELINE, "operands", STAGE, stages=2, producers=Tma(LOAD), consumers=Mma(MULTIPLY))
SUMS = Ring(PIPELINE, "sums", {"d": INSTRUCTION}, stages=1, producers=Mma(MULTIPLY), consumers=STORE)
# An MMA runs after its warp's earlier copies, but a copy may overtake an earlier MMA, so it needs a slot that is free.
SLOTS = Ring(PIPELINE, "slots", SLOT, stages=2, producers=(), consumers=Mma(MULTIPLY))
OUTPUT = TileStore(STORE, "f32", SIZE)


@cute.kernel
def block_scaled(elements: TensorMapParameter, scales: Global[Uint8], d: TensorMapParameter, steps: Uint32) -> None:
    PIPELINE.run(load=lambda: load(elements, scales, steps), multiply=lambda: multiply(steps), store=lambda: store(d))


def load(elements, scales, steps: Uint32) -> None:
    for step in loop(0, steps):
        with OPERANDS.produce() as stage:
            for index, name in enumerate("ab"):
                stage.load(name, elements, (index, 0, step * TILE_K))
                stage.load_bytes(f"{name}_scales", scales + (index * steps + step) * SCALES.nbytes)


def multiply(steps: Uint32) -> None:
    with SUMS.produce() as sums:
        for step in loop(0, steps):
            with OPERANDS.consume() as stage, SLOTS.consume() as slot:
                for name, arrangement in ARRANGEMENTS.items():
                    tmem.copy_scales(slot[name], stage[name], SCALES, arrangement)
                scaling = {"scale_a": slot.a_scales, "scale_b": slot.b_scales}
                mma.ss(INSTRUCTION, sums.d, stage.a, stage.b, k=TILE_K, accumulate=step > 0, **scaling)


def store(d) -> None:
    with SUMS.consume() as sums:
        OUTPUT.from_tensor_memory(INSTRUCTION, sums.d, d, (0, 0))


K = 3 * TILE_K
random = np.random.default_rng(0)
codes = random.integers(0, 16, (2, SIZE, K), np.uint8)
scales = random.choice([0.5, 1, 1.5, 2], (2, SIZE, K // BLOCK)).astype(ml_dtypes.float8_e4m3fn)
a, b = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64) * scales.astype(np.float64).repeat(BLOCK, axis=-1)

packed = codes[..., ::2] | codes[..., 1::2] << 4
blocked = np.stack([ScaleLayout(*part.shape).to_blocked(part) for part in scales]).view(np.uint8)
d = np.zeros((SIZE, SIZE), np.float32)
executor = runtime.executor_like("sm_100a")
args = [TILE.tensor_map(packed, dtype="b4x16"), blocked, OUTPUT.tensor_map(d), K // TILE_K]
executor.run(PIPELINE.launch(executor, block_scaled, args, grid=1))
assert (d == a @ b.T).all()
print(f"A {SIZE} x {SIZE} x {K} NVFP4 product is exact with {executor.name}")
