"""Hopper's asynchronous MMA. A whole warpgroup (four warps, from a multiple of four) calls every function."""

import copy
from collections.abc import Sequence
from typing import Any

from cutlass import Float32, Uint32, cute

from descriptors import DescriptorError, Feature, TileLayout
from descriptors.errors import positive
from tcgen05.ptx import threads
from tcgen05.tile import SharedTile
from tmem.handle import Handle
from tmem.inline import InOut, assembly, emit, target
from tmem.values import group_count, predicate, registers

__all__ = ["Accumulator", "K", "M", "commit", "fence", "rs", "ss", "wait"]

M = 64
"""The rows of one `wgmma`."""
K = 16
"""The depth of one `wgmma` on 16-bit operands."""

_FP8 = {"e4m3", "e5m2"}


class Accumulator(Handle):
    """A 64 x `n` fp32 result in a warpgroup's registers, undefined until an MMA overwrites it.

    Warp w holds rows 16w to 16w + 15. Value i of lane l is at row l // 4 + 8 * (i // 2 % 2) of those, and column
    8 * (i // 4) + 2 * (l % 4) + i % 2.
    """

    def __init__(self, n: int) -> None:
        if n % 8 or not 8 <= n <= 256:
            raise DescriptorError(f"n is {n}, but wgmma takes a multiple of 8 from 8 to 256: round the tile up")
        self.n = n
        self._registers = cute.make_rmem_tensor(n // 2, Float32)

    @property
    def values(self) -> list[Float32]:
        """A copy of this thread's part. Read or assign it only after `wait` has been given this accumulator."""
        return [self._registers[index] for index in range(self.n // 2)]

    @values.setter
    def values(self, values: list[Float32]) -> None:
        values = list(values)
        if len(values) != self.n // 2:
            raise DescriptorError(f"got {len(values)} values, but a thread holds {self.n // 2}: assign them all")
        for index, value in enumerate(values):
            self._registers[index] = Float32(value)

    @property
    def rows(self) -> list[list[Float32]]:
        """`values` sorted into this thread's parts of its two rows, the upper row first. It too may be assigned."""
        values = self.values
        return [[value for index, value in enumerate(values) if index // 2 % 2 == half] for half in range(2)]

    @rows.setter
    def rows(self, rows: Sequence[Sequence[Float32]]) -> None:
        if [len(row) for row in rows] != [self.n // 4] * 2:
            raise DescriptorError(
                f"got rows of {[len(row) for row in rows]} values, but a thread holds two of {self.n // 4}: assign both"
            )
        upper, lower = rows
        self.values = [value for i in range(0, len(upper), 2) for value in (*upper[i : i + 2], *lower[i : i + 2])]

    def narrowed(self, n: int) -> "Accumulator":
        """The first `n` columns, in the same registers, for MMAs that need no more."""
        if n % 8 or not 8 <= n <= self.n:
            raise DescriptorError(f"n is {n}, but this accumulator has multiples of 8 up to {self.n}: use one of those")
        part = copy.copy(self)
        part.n = n
        return part

    def coordinates(self) -> tuple[list[Uint32], list[Uint32]]:
        """Which two of the 64 rows this thread has, and the column of each value in one of its `rows`."""
        lane = threads.lane_index()
        row, column = threads.warp_index() % 4 * 16 + lane // 4, lane % 4 * 2
        return [row, row + 8], [column + (8 * (index // 2) + index % 2) for index in range(self.n // 4)]


def fence(*written: Accumulator | Sequence[Any]) -> None:
    """Order earlier register accesses before the MMAs that follow; call it before each batch of them.

    Name the accumulators and the words of A that were just computed: the compiler then finishes them first.
    """
    target().require(Feature.WGMMA)
    for item in written:
        if isinstance(item, Accumulator):
            _pin(item)
        else:
            assembly("", list(item))
    emit("wgmma.fence.sync.aligned")


def ss(accumulator: Accumulator, a: SharedTile, b: SharedTile, *, accumulate: Any = True, k: int | None = None) -> None:
    """Start `accumulator (+)= a @ b.T` on the first 64 rows of `a`, the first n of `b`, and their first `k` columns.

    By default `k` is that of one MMA: 16, or 32 for FP8, whose sums keep only about 13 bits. It completes with its
    group: see `commit` and `wait`.
    """
    types = a.layout.dtype, b.layout.dtype
    if set(types) not in ({"f16"}, {"bf16"}) and not set(types) <= _FP8:
        raise DescriptorError(f"a is {types[0]} and b is {types[1]}: wgmma.ss takes two f16 or two bf16 tiles, or FP8")
    k = a.layout.mma_k if k is None else k
    _check_tile("a", a, M, k)
    _check_tile("b", b, accumulator.n, k)
    for first in range(0, k, a.layout.mma_k):
        _multiply(accumulator, a.wgmma_descriptor(k=first), b.slice(k=first), first > 0 or accumulate, a.layout)


def rs(accumulator: Accumulator, a: Sequence[Any], b: SharedTile, *, accumulate: Any = True) -> None:
    """`ss` with A in registers, four words for every 16 k, which must not change until the MMAs are complete.

    `convert.pack(dtype, other.values)` turns another accumulator into such an A.
    """
    if b.layout.dtype not in ("f16", "bf16"):
        raise DescriptorError(f"b is {b.layout.dtype}, but wgmma.rs takes an f16 or a bf16 tile")
    if any(isinstance(word, Float32) for word in a) or len(a) % 4:
        raise DescriptorError(f"a has {len(a)} values, but it takes four words for every {K} k: see convert.pack")
    words = registers("a", a, 32)
    _check_tile("b", b, accumulator.n, len(words) // 4 * K)
    for step in range(len(words) // 4):
        _multiply(accumulator, words[4 * step : 4 * step + 4], b.slice(k=step * K), step > 0 or accumulate)


def commit() -> None:
    """Close a group that holds the MMAs started since the last one."""
    emit("wgmma.commit_group.sync.aligned")


def wait(*finished: Accumulator, pending: int = 0) -> None:
    """Wait for all but the newest `pending` groups.

    Name the accumulators that are read next: that stops the compiler from moving those reads above the wait.
    """
    if not all(isinstance(accumulator, Accumulator) for accumulator in finished):
        raise DescriptorError(f"wait takes accumulators, and was given {finished}: write a count as pending=...")
    emit("wgmma.wait_group.sync.aligned", group_count(pending))
    for accumulator in finished:
        _pin(accumulator)


def _pin(accumulator: Accumulator) -> None:
    accumulator.values = assembly("", [InOut(value) for value in accumulator.values])


def _check_tile(name: str, tile: SharedTile, rows: int, depth: int) -> None:
    (row, k), step = tile.origin, tile.layout.mma_k
    if (left := tile.layout.rows - row) < rows:
        raise DescriptorError(f"{name} has {left} rows, but this MMA reads {rows}: use a larger tile")
    if k % step or positive("k", depth) % step or k + depth > tile.layout.k:
        raise DescriptorError(
            f"{name} is read {depth} deep from k = {k}, but each MMA reads {step} of its {tile.layout.k}: "
            "use multiples of that, within the tile"
        )


def _multiply(
    accumulator: Accumulator, a: Any, b: SharedTile, accumulate: Any, a_layout: TileLayout | None = None
) -> None:
    target().require(Feature.WGMMA)
    types = f"{(a_layout or b.layout).dtype}.{b.layout.dtype}"
    majors = [layout.major for layout in (a_layout, b.layout) if layout and layout.dtype not in _FP8]
    accumulator.values = emit(
        f"wgmma.mma_async.sync.aligned.m{M}n{accumulator.n}k{b.layout.mma_k}.f32.{types}",
        [InOut(value) for value in accumulator.values],
        a,
        b.wgmma_descriptor(),
        predicate("accumulate", accumulate),
        1,  # neither operand is negated
        1,
        *(major == "mn" for major in majors),
    )
