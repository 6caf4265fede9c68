"""Clusters of CTAs, and their view of each other's shared memory."""

from collections.abc import Sequence
from typing import Any

from cutlass import Uint32

from descriptors import DescriptorError, Feature
from tmem.inline import At, Out, emit, target
from tmem.values import cluster_rank, registers, shared_address

__all__ = ["arrive", "map_address", "rank", "send", "size", "sync", "wait"]


def rank() -> Uint32:
    """This CTA's number within its cluster."""
    target().require(Feature.CLUSTERS)
    return emit("mov.u32", Out(Uint32), "%cluster_ctarank", pure=True)


def size() -> Uint32:
    """The number of CTAs in a cluster."""
    target().require(Feature.CLUSTERS)
    return emit("mov.u32", Out(Uint32), "%cluster_nctarank", pure=True)


def arrive(*, relaxed: bool = False) -> None:
    """Every warp of the cluster calls, then later `wait`. `relaxed` is cheaper and publishes no ordinary stores."""
    target().require(Feature.CLUSTERS)
    emit(f"barrier.cluster.arrive.{'relaxed' if relaxed else 'release'}.aligned")


def wait() -> None:
    """A whole warp calls: wait until every warp of the cluster has called `arrive` or exited."""
    emit("barrier.cluster.wait.aligned")


def sync(*, relaxed: bool = False) -> None:
    """`arrive`, then `wait`."""
    arrive(relaxed=relaxed)
    wait()


def map_address(place: Any, rank: Any) -> Uint32:
    """The address through which this CTA reaches `place` in the shared memory of CTA `rank`."""
    target().require(Feature.CLUSTERS)
    return emit("mapa.shared::cluster.u32", Out(Uint32), shared_address(place), cluster_rank(rank), pure=True)


def send(place: Any, values: Sequence[Any], barrier: Any, rank: Any) -> None:
    """Each thread calls: store 1, 2 or 4 words at `place` in CTA `rank`, whose `barrier` counts the bytes."""
    if len(values) not in (1, 2, 4):
        raise DescriptorError(f"got {len(values)} values, but st.async sends 1, 2 or 4 words: split them")
    values = registers("values", values, 32)
    vector, data = (f".v{len(values)}", values) if len(values) > 1 else ("", values[0])
    opcode = f"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes{vector}.b32"
    emit(opcode, At(map_address(place, rank)), data, At(map_address(barrier, rank)))
