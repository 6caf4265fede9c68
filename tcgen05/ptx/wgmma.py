"""Hopper's asynchronous MMA. A whole warpgroup (four warps, from a multiple of four) calls every function."""

from typing import Any

from cutlass import Float32, cute

from descriptors import DescriptorError, Feature
from tcgen05.tile import SharedTile
from tmem.inline import Handle, InOut, assembly, emit, target
from tmem.values import group_count, predicate

__all__ = ["Accumulator", "K", "M", "commit", "fence", "ss", "wait"]

M = 64
K = 16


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


def fence() -> None:
    """Order earlier register accesses before the MMAs that follow; call it before each batch of them."""
    target().require(Feature.WGMMA)
    emit("wgmma.fence.sync.aligned")


def ss(accumulator: Accumulator, a: SharedTile, b: SharedTile, *, accumulate: Any = True) -> None:
    """Start `accumulator (+)= a @ b.T` on the first 64 rows of `a`, the first n of `b`, and their first 16 k.

    It completes with its group: see `commit` and `wait`.
    """
    target().require(Feature.WGMMA)
    dtype = a.layout.dtype
    if dtype != b.layout.dtype or dtype not in ("f16", "bf16"):
        raise DescriptorError(f"a is {dtype} and b is {b.layout.dtype}: wgmma.ss takes two f16 or two bf16 tiles")
    for name, tile, needed in (("a", a, M), ("b", b, accumulator.n)):
        row, k = tile.origin
        if (rows := tile.layout.rows - row) < needed:
            raise DescriptorError(f"{name} has {rows} rows, but this MMA reads {needed}: use a larger tile")
        if k % K or k + K > tile.layout.k:
            raise DescriptorError(
                f"{name} starts at k = {k} of {tile.layout.k}, but each MMA reads {K}: use multiples of that"
            )
    accumulator.values = emit(
        f"wgmma.mma_async.sync.aligned.m{M}n{accumulator.n}k{K}.f32.{dtype}.{dtype}",
        [InOut(value) for value in accumulator.values],
        a.wgmma_descriptor(),
        b.wgmma_descriptor(),
        predicate("accumulate", accumulate),
        1,  # neither operand is negated
        1,
        a.layout.major == "mn",
        b.layout.major == "mn",
    )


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
        accumulator.values = assembly("", [InOut(value) for value in accumulator.values])
