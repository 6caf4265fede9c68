"""Causal flash attention for Blackwell, from the parts of `tcgen05.pipeline`. No barrier is written by hand.

    load --Q, K--> multiply --scores--> softmax --weights P--> multiply --output--> softmax --> TMA store
         --V-------------------------------------------------->

A CTA has 128 queries of one head, and goes through the keys 128 at a time. Each softmax thread has one query's row.
Lengths are ragged: each head has its own number of keys, and the queries are its last positions.
"""

import math
from functools import cache, partial

import ml_dtypes
import numpy as np
from cutlass import Float32, Int32, Uint32, cute, select_

from descriptors import InstructionDescriptor, TileLayout
from tcgen05 import mma, runtime
from tcgen05.pipeline import Columns, Mma, Pipeline, Ring, TileStore, Tma
from tcgen05.ptx import Global, TensorMapParameter, Variable, loop, only_if, threads
from tcgen05.ptx.arithmetic import exp2, fma, maximum, reciprocal, row_max, row_sum

TILE, DEPTH, TYPE = 128, 128, "bf16"
SCALE = math.log2(math.e) / math.sqrt(DEPTH)  # exp(x) is exp2(x * log2(e))
SCORE = InstructionDescriptor("f16", m=TILE, n=TILE, a=TYPE, b=TYPE)
MIX = InstructionDescriptor("f16", m=TILE, n=DEPTH, a=TYPE, b=TYPE, transpose_b=True)
ROWS, V_ROWS = TileLayout(TILE, DEPTH, TYPE), TileLayout(DEPTH, TILE, TYPE, major="mn")

PIPELINE = Pipeline("sm_100a")
SOFTMAX, LOAD, MULTIPLY = PIPELINE.role("softmax", warps=4), PIPELINE.role("load"), PIPELINE.role("multiply")
QUERIES = Ring(PIPELINE, "queries", {"q": ROWS}, stages=1, producers=Tma(LOAD), consumers=Mma(MULTIPLY))
KEYS = Ring(PIPELINE, "keys", {"k": ROWS}, stages=2, producers=Tma(LOAD), consumers=Mma(MULTIPLY))
VALUES = Ring(PIPELINE, "values", {"v": V_ROWS}, stages=2, producers=Tma(LOAD), consumers=Mma(MULTIPLY))
SCORES = Ring(PIPELINE, "scores", {"s": SCORE}, stages=2, producers=Mma(MULTIPLY), consumers=SOFTMAX)
WEIGHTS = Ring(PIPELINE, "weights", {"p": Columns(TILE // 2)}, stages=2, producers=SOFTMAX, consumers=Mma(MULTIPLY))
OUTPUT = Ring(PIPELINE, "output", {"o": MIX}, stages=1, producers=Mma(MULTIPLY), consumers=SOFTMAX)
STORE = TileStore(SOFTMAX, TYPE, DEPTH)


@cute.kernel
def attention(
    q: TensorMapParameter,
    k: TensorMapParameter,
    v: TensorMapParameter,
    out: TensorMapParameter,
    lengths: Global[Int32],
    queries: Uint32,
) -> None:
    head, row = threads.block_index(1), threads.block_index(0) * TILE
    length = Uint32(lengths[head])
    position = length - queries + row  # of the tile's first query, which sees the keys up to and including that one
    steps = (min(position + TILE, length) + TILE - 1) // TILE
    PIPELINE.run(
        load=partial(load, q, k, v, head, row, steps),
        multiply=partial(multiply, steps),
        softmax=partial(softmax, out, head, row, position, steps),
    )


def load(q, k, v, head: Uint32, row: Uint32, steps: Uint32) -> None:
    with QUERIES.produce() as stage:
        stage.load("q", q, (head, row, 0))
    for step in loop(0, steps):
        with KEYS.produce() as stage:
            stage.load("k", k, (head, step * TILE, 0))
        with VALUES.produce() as stage:
            stage.load("v", v, (head, 0, step * TILE))


def multiply(steps: Uint32) -> None:
    """The scores run one step ahead, so that the tensor core has work while the softmax has its turn."""
    with QUERIES.consume() as queries:
        for step in loop(0, steps + 1):
            with only_if(step < steps), KEYS.consume() as keys, SCORES.produce() as scores:
                mma.ss(SCORE, scores.s, queries.q, keys.k, k=DEPTH, accumulate=False)
            with only_if(step > 0), VALUES.consume() as values, WEIGHTS.consume() as weights, OUTPUT.produce() as out:
                mma.ts(MIX, out.o, weights.p, values.v, k=TILE, accumulate=step > 1)


def softmax(out, head: Uint32, row: Uint32, position: Uint32, steps: Uint32) -> None:
    """Weights are relative to the row's highest score so far. When that rises, the earlier sums are scaled down."""
    highest, total = Variable(-math.inf), Variable(0.0)

    def weigh(step: Uint32, masked: bool) -> None:
        with SCORES.consume() as stage:
            scores = stage.read("s")
        if masked:
            last = Int32(position + SOFTMAX.tmem_lane() - step * TILE)
            scores = [select_(last >= key, score, Float32(-math.inf)) for key, score in enumerate(scores)]
        top = maximum(highest.value, row_max(scores) * SCALE)
        weights, shrink = [exp2(fma(score, SCALE, -top)) for score in scores], exp2(highest.value - top)
        highest.value, total.value = top, total.value * shrink + row_sum(weights)
        with WEIGHTS.produce() as stage:
            mma.store_a(MIX, stage.p, weights)
        with only_if(step > 0), OUTPUT.consume() as stage:
            for column in range(0, DEPTH, 32):
                stage.write("o", [value * shrink for value in stage.read("o", column, 32)], column)

    for step in loop(0, position // TILE):
        weigh(step, masked=False)
    for step in loop(position // TILE, steps):
        weigh(step, masked=True)
    with OUTPUT.consume() as stage:
        inverse = reciprocal(total.value)
        STORE.from_tensor_memory(MIX, stage.o, out, (head, row, 0), lambda value, *_: value * inverse)


@cache
def compiled(arch: str) -> runtime.Kernel:
    return PIPELINE.compile(attention, arch=arch)


def attend(executor, q: np.ndarray, k: np.ndarray, v: np.ndarray, lengths: list[int]) -> np.ndarray:
    """Arrays are (heads, positions, DEPTH). What pads `v` beyond a head's length must be finite."""
    heads, queries, _ = q.shape
    if len(lengths) != heads or not all(queries <= length <= k.shape[1] for length in lengths):
        raise ValueError(f"lengths is {lengths}, but each of {heads} heads has {queries} to {k.shape[1]} keys")
    out = np.empty_like(q)
    maps = [QUERIES.tensor_map("q", q), KEYS.tensor_map("k", k), VALUES.tensor_map("v", v), STORE.tensor_map(out)]
    grid = math.ceil(queries / TILE), heads
    executor.run(PIPELINE.launch(executor, compiled(executor.arch), [*maps, np.int32(lengths), queries], grid=grid))
    return out


def check(executor, queries: int, lengths: list[int]) -> None:
    random, sizes = np.random.default_rng(0), (queries, max(lengths), max(lengths))
    q, k, v = (random.normal(size=(len(lengths), size, DEPTH)).astype(ml_dtypes.bfloat16) for size in sizes)
    out = attend(executor, q, k, v, lengths)
    q, k, v, out = (array.astype(np.float64) for array in (q, k, v, out))
    for head, length in enumerate(lengths):
        weights = np.tril(np.exp(q[head] @ k[head].T / math.sqrt(DEPTH)), length - queries)
        np.testing.assert_allclose(out[head], weights @ v[head] / weights.sum(1, keepdims=True), atol=8e-3, rtol=8e-3)


if __name__ == "__main__":
    executor = runtime.executor_like("sm_100a")
    check(executor, queries=200, lengths=[200, 421])
    print("Causal attention over ragged lengths matches float64 with", executor.name)
