"""A mixture of experts: each multiplies its own run of tokens, whose length only the GPU knows, by its own weights.

A tile that hangs over an expert's last token loads the next expert's tokens too, which does no harm. It must not store
them, so it leaves through a `GlobalMatrix` that ends at that token, rather than by TMA.
"""

import math
from functools import partial

import numpy as np
from cutlass import Float16, Int32, cute

from descriptors import InstructionDescriptor, TileLayout
from tcgen05 import mma, runtime
from tcgen05.pipeline import Mma, Pipeline, Ring, TileStore, Tma
from tcgen05.ptx import Global, GlobalMatrix, TensorMapParameter, loop, threads

TILE_M, TILE_N, TILE_K = 128, 64, 64
INSTRUCTION = InstructionDescriptor("f16", m=TILE_M, n=TILE_N, a="f16", b="f16")
TILES = {"tokens": TileLayout(TILE_M, TILE_K, "f16"), "weights": TileLayout(TILE_N, TILE_K, "f16")}

PIPELINE = Pipeline("sm_100a")
STORE, LOAD, MULTIPLY = PIPELINE.role("store", warps=4), PIPELINE.role("load"), PIPELINE.role("multiply")
OPERANDS = Ring(PIPELINE, "operands", TILES, stages=4, producers=Tma(LOAD), consumers=Mma(MULTIPLY))
SUMS = Ring(PIPELINE, "sums", {"d": INSTRUCTION}, stages=2, producers=Mma(MULTIPLY), consumers=STORE)
OUTPUT = TileStore(STORE, "f16", TILE_N)


@cute.kernel
def experts(
    tokens: TensorMapParameter,
    weights: TensorMapParameter,
    out: Global[Float16],
    bounds: Global[Int32],
    n: Int32,
    k: Int32,
) -> None:
    """A CTA has some columns of one expert, whose tokens are those from `bounds[expert]` to `bounds[expert + 1]`."""
    expert, column, steps = threads.block_index(1), threads.block_index(0) * TILE_N, cute.ceil_div(k, TILE_K)
    rows = partial(loop, bounds[expert], bounds[expert + 1], TILE_M)
    PIPELINE.run(
        load=partial(load, rows(), steps, tokens, weights, expert, column),
        multiply=partial(multiply, rows(), steps),
        store=partial(store, rows(), GlobalMatrix(out, shape=(bounds[expert + 1], n)), column),
    )


def load(rows, steps: Int32, tokens, weights, expert, column) -> None:
    for row in rows:
        for step in loop(0, steps):
            with OPERANDS.produce() as stage:
                stage.load("tokens", tokens, (row, step * TILE_K))
                stage.load("weights", weights, (expert, column, step * TILE_K))


def multiply(rows, steps: Int32) -> None:
    for _ in rows:
        with SUMS.produce() as sums:
            for step in loop(0, steps):
                with OPERANDS.consume() as stage:
                    mma.ss(INSTRUCTION, sums.d, stage.tokens, stage.weights, k=TILE_K, accumulate=step > 0)


def store(rows, result: GlobalMatrix, column) -> None:
    for row in rows:
        with SUMS.consume() as sums:
            OUTPUT.from_tensor_memory(INSTRUCTION, sums.d, result, (row, column))


counts, n, k = [3, 0, 290, 128, 17], 104, 136
random, bounds = np.random.default_rng(0), np.cumsum([0, *counts], dtype=np.int32)
tokens = random.integers(-3, 4, (sum(counts), k)).astype(np.float16)
weights = random.integers(-3, 4, (len(counts), n, k)).astype(np.float16)
out, executor = np.empty((len(tokens), n), np.float16), runtime.executor_like("sm_100a")
args = [OPERANDS.tensor_map("tokens", tokens), OPERANDS.tensor_map("weights", weights), out, bounds, n, k]
executor.run(PIPELINE.launch(executor, experts, args, grid=(math.ceil(n / TILE_N), len(counts))))
assert (out == np.einsum("tk,tnk->tn", tokens, weights.repeat(counts, axis=0), dtype=np.float32)).all()
print(f"Experts with {counts} tokens are exact with {executor.name}")
