"""The loops of the tile schedulers."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from cutlass import Boolean, Uint32

from descriptors import DescriptorError
from tcgen05.pipeline.schedulers import DynamicScheduler
from tcgen05.ptx import Variable, emit, launch_control, loop, loop_while, threads
from tmem.inline import Region
from tmem.values import whole


def dealt(count: Any, cluster: int, first: int, step: int) -> Iterator[Uint32]:
    own, clusters = threads.block_index() // cluster, threads.block_count() // cluster
    return loop(own + first * clusters, count, step * clusters)


def granted(scheduler: DynamicScheduler, count: Any, first: int = 0, step: int = 1) -> Iterator[Uint32]:
    """The cluster's own index, then each one that it is granted."""
    running, size = scheduler.pipeline._running(), scheduler.pipeline.cluster
    if running.place(scheduler._answers, producing=False).stages:
        raise DescriptorError(f"{running.role} has been through the tiles, and each is granted once: use one loop")
    paces = running.role is scheduler._wanted.producers[0].role
    if paces:  # in any other grid than `scheduler.grid` gives, tiles would be left out or invented
        emit("trap", when=threads.block_count() != whole("count", count) * size)
    first_cta, has_tile = Variable(threads.block_index()), Variable(Boolean(True))
    seen = Variable(Uint32(0))
    for _ in loop_while(lambda: has_tile.value):
        if paces:
            scheduler._wanted.produce().release()
        with Region.branches(seen.value % step == first, 1)[0].filled() if step > 1 else nullcontext():
            yield first_cta.value // size
        seen.value += 1
        with scheduler._answers.consume() as stage:
            has_tile.value, (first_cta.value, _, _) = launch_control.read_response(stage.answer)


def schedule(scheduler: DynamicScheduler) -> None:
    """The scheduler's own warp: ask for one more tile each time that one is started."""
    pipeline = scheduler.pipeline
    asks = True if pipeline.cluster == 1 else pipeline._running().rank == 0
    for _ in granted(scheduler, count=None):
        scheduler._wanted.consume().release()
        with scheduler._answers.produce() as stage:
            launch_control.try_cancel(stage.answer, stage.full, multicast=pipeline.cluster > 1, when=asks)
