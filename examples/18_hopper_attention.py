"""Example 17's attention for Hopper, from the same parts. Here the scores and the output live in registers.

    load --Q, K, V--> two warpgroups, each with 64 queries: wgmma, softmax, wgmma --> TMA store

A row is spread over four lanes, and a thread has part of two rows. The loading warp gives its registers to the others.
The warpgroups take turns to start their MMAs, so that the tensor cores work for one during the other's softmax.
`benchmarks/attention.py` times it against torch.
"""

import math
from functools import cache, partial

import cutlass
import ml_dtypes
import numpy as np
from cutlass import Float32, Int32, Uint32, cute, select_

from descriptors import TileLayout
from tcgen05 import runtime
from tcgen05.pipeline import Pipeline, Ring, TileStore, Tma, Wgmma
from tcgen05.ptx import Global, TensorMapParameter, Variable, convert, loop, only_if, threads, wgmma
from tcgen05.ptx.arithmetic import exp2, fma, maximum, reciprocal, row_max, row_sum

TILE, DEPTH, TYPE = 128, 128, "bf16"
SCALE = math.log2(math.e) / math.sqrt(DEPTH)  # exp(x) is exp2(x * log2(e))
ROWS, V_ROWS = TileLayout(TILE, DEPTH, TYPE), TileLayout(DEPTH, TILE, TYPE, major="mn")

PIPELINE = Pipeline("sm_90a")
COMPUTE, LOAD = PIPELINE.role("compute", warps=8, registers=240), PIPELINE.role("load", registers=24)
QUERIES = Ring(PIPELINE, "queries", {"q": ROWS}, stages=1, producers=Tma(LOAD), consumers=Wgmma(COMPUTE))
KEYS = Ring(PIPELINE, "keys", {"k": ROWS}, stages=2, producers=Tma(LOAD), consumers=Wgmma(COMPUTE))
VALUES = Ring(PIPELINE, "values", {"v": V_ROWS}, stages=2, producers=Tma(LOAD), consumers=Wgmma(COMPUTE))
STORE = TileStore(COMPUTE, TYPE, DEPTH)
TURNS = 8  # this named barrier and the next are the two warpgroups' turns


@cute.kernel
def attention(
    q: TensorMapParameter,
    k: TensorMapParameter,
    v: TensorMapParameter,
    out: TensorMapParameter,
    lengths: Global[Int32],
    queries: Uint32,
) -> None:
    head = threads.block_index(1)
    row = (threads.block_count(0) - 1 - threads.block_index(0)) * TILE  # the tiles with the most keys start first
    length = Uint32(lengths[head])
    position = length - queries + row  # of the tile's first query, which sees the keys up to and including that one
    steps = (min(position + TILE, length) + TILE - 1) // TILE
    PIPELINE.run(
        load=partial(load, q, k, v, head, row, steps), compute=partial(compute, out, head, row, position, steps)
    )


def load(q, k, v, head: Uint32, row: Uint32, steps: Uint32) -> None:
    with QUERIES.produce() as stage:
        stage.load("q", q, (head, row, 0))
    for step in loop(0, steps):
        with KEYS.produce() as stage:
            stage.load("k", k, (head, step * TILE, 0))
        with VALUES.produce() as stage:
            stage.load("v", v, (head, 0, step * TILE))


def compute(out, head: Uint32, row: Uint32, position: Uint32, steps: Uint32) -> None:
    """A warpgroup starts this step's scores and the last step's mixing together, and then works out its weights."""
    group, scores, output = COMPUTE.warp_index() // 4, wgmma.Accumulator(TILE), wgmma.Accumulator(DEPTH)
    output.values = [0.0] * (DEPTH // 2)
    softmaxes, weights = [RunningSoftmax() for _ in range(2)], [Variable(Uint32(0)) for _ in range(TILE // 4)]
    own_rows, own_keys = scores.coordinates()

    def start_scoring() -> None:
        keys = KEYS.consume()
        wgmma.fence()
        wgmma.ss(scores, queries.q.band(group, wgmma.M), keys.k, k=DEPTH, accumulate=False)
        wgmma.commit()

    def start_mixing() -> None:
        output.rows = list(map(RunningSoftmax.shrunk, softmaxes, output.rows))
        values, words = VALUES.consume(), [weight.value for weight in weights]
        wgmma.fence(output, words)
        wgmma.rs(output, words, values.v)
        wgmma.commit()

    def weigh(step: Uint32, masked: bool, mixes: bool = True) -> None:
        threads.sync(TURNS + group, 256)
        start_scoring()
        if mixes:
            start_mixing()
        threads.arrive(TURNS + 1 - group, 256)
        wgmma.wait(scores, pending=int(mixes))
        KEYS.consumed().release()
        rows = scores.rows
        for half in range(2) if masked else ():
            last = Int32(position + group * wgmma.M + own_rows[half] - step * TILE)
            pairs = zip(own_keys, rows[half], strict=True)
            rows[half] = [select_(Int32(key) <= last, score, Float32(-math.inf)) for key, score in pairs]
        scores.rows = list(map(RunningSoftmax.weights, softmaxes, rows))
        if mixes:
            wgmma.wait(output)
            VALUES.consumed().release()
        for weight, word in zip(weights, convert.pack(TYPE, scores.values), strict=True):
            weight.value = word

    with only_if(group == 1):
        threads.arrive(TURNS, 256)  # the first warpgroup has the first turn
    with QUERIES.consume() as queries:
        weigh(Uint32(0), masked=True, mixes=False)
        for step in loop(1, position // TILE):
            weigh(step, masked=False)
        for step in loop(cutlass.max(position // TILE, Uint32(1)), steps):
            weigh(step, masked=True)
    start_mixing()
    wgmma.wait(output)
    VALUES.consumed().release()
    with only_if(group == 0):
        threads.sync(TURNS, 256)  # takes the turn that the second handed back last
    output.rows = list(map(RunningSoftmax.finished, softmaxes, output.rows))
    STORE.from_registers(output.values, out, (head, row, 0))


class RunningSoftmax:
    """A row's weights are relative to its highest score so far. When that rises, the earlier sums are scaled down."""

    def __init__(self) -> None:
        self.highest, self.shrink = Variable(-math.inf), Variable(0.0)
        self.total = Variable(0.0)  # of this lane's weights alone

    def weights(self, scores: list[Float32]) -> list[Float32]:
        top = maximum(self.highest.value, row_max(scores, lanes=4) * SCALE)
        weights, self.shrink.value = [exp2(fma(score, SCALE, -top)) for score in scores], exp2(self.highest.value - top)
        self.highest.value, self.total.value = top, self.total.value * self.shrink.value + row_sum(weights)
        return weights

    def shrunk(self, output: list[Float32]) -> list[Float32]:
        return [value * self.shrink.value for value in output]

    def finished(self, output: list[Float32]) -> list[Float32]:
        inverse = reciprocal(row_sum([self.total.value], lanes=4))
        return [value * inverse for value in output]


@cache
def compiled(arch: str) -> runtime.Kernel:
    return PIPELINE.compile(attention, arch=arch)


def launch(executor, q, k, v, out, lengths) -> runtime.Launch:
    """Arrays are (heads, positions, DEPTH), on the host or a GPU. Each int32 length is at least that of `q`."""
    heads, queries, _ = q.shape
    maps = [QUERIES.tensor_map("q", q), KEYS.tensor_map("k", k), VALUES.tensor_map("v", v), STORE.tensor_map(out)]
    return PIPELINE.launch(
        executor, compiled(executor.arch), [*maps, lengths, queries], grid=(math.ceil(queries / TILE), heads)
    )


def check(executor, queries: int, lengths: list[int]) -> None:
    random, sizes = np.random.default_rng(0), (queries, max(lengths), max(lengths), queries)
    q, k, v, out = (random.normal(size=(len(lengths), size, DEPTH)).astype(ml_dtypes.bfloat16) for size in sizes)
    executor.run(launch(executor, q, k, v, out, np.int32(lengths)))
    q, k, v, out = (array.astype(np.float64) for array in (q, k, v, out))
    for head, length in enumerate(lengths):
        weights = np.tril(np.exp(q[head] @ k[head].T / math.sqrt(DEPTH)), length - queries)
        np.testing.assert_allclose(out[head], weights @ v[head] / weights.sum(1, keepdims=True), atol=8e-3, rtol=8e-3)


if __name__ == "__main__":
    executor = runtime.executor_like("sm_90a")
    check(executor, queries=200, lengths=[200, 421])
    print("Causal attention over ragged lengths matches float64 with", executor.name)
