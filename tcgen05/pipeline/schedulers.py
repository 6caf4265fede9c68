"""Which tiles each cluster of a persistent kernel computes. The two schedulers can stand in for one another."""

from collections.abc import Iterator
from typing import Any

from descriptors import DescriptorError, Feature
from descriptors.errors import integer, positive
from tcgen05.pipeline.agents import Threads, Tma
from tcgen05.pipeline.items import Bytes
from tcgen05.pipeline.pipeline import Pipeline
from tcgen05.pipeline.ring import Ring, Signal
from tcgen05.pipeline.roles import Role
from tmem.handle import Handle

_ANSWER = Bytes(16, alignment=16)


class StaticScheduler(Handle):
    """Deals the tiles out to the clusters in turn."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def grid(self, count: int, resident: int) -> int:
        """The CTAs to launch, along x, for `count` tiles. `resident` is from `executor.resident_clusters`."""
        return min(positive("count", count), positive("resident", resident)) * self.pipeline.cluster

    def indices(self, count: Any, *, first: int = 0, step: int = 1) -> Iterator[Any]:
        """In a role's function: a run-time loop over this cluster's tiles, which are numbered from 0 to `count` - 1.

        Roles that take turns each have every `step`-th of the cluster's tiles, from their own `first` on.
        """
        from tcgen05.pipeline.tracing import tiles

        if integer("first", first) not in range(positive("step", step)):
            raise DescriptorError(f"first is {first}, but with step = {step} it is from 0 to {step - 1}: change either")
        if isinstance(self, DynamicScheduler):
            return tiles.granted(self, count, first, step)
        return tiles.dealt(count, self.pipeline.cluster, first, step)


class DynamicScheduler(StaticScheduler):
    """Launches a cluster for each tile. Those that run cancel the ones that have not started, and take their tiles.

    So an SM that is slow, or is busy with another stream, simply does fewer. It needs cluster launch control, and adds
    a role of one warp after the others, each of which must loop over `indices` once. A tile is asked for when the role
    `paced_by` starts the one before: asking any earlier would hoard tiles that idle SMs could have.
    """

    def __init__(self, pipeline: Pipeline, *, paced_by: Role) -> None:
        super().__init__(pipeline)
        pipeline.plan.architecture.require(Feature.LAUNCH_CONTROL)
        if pipeline.scheduler:
            raise DescriptorError("the pipeline has a DynamicScheduler, and a launch has one list of tiles: use that")
        self._role = pipeline.role("schedule")
        self._wanted = Ring(pipeline, "schedule.wanted", {}, stages=1, producers=paced_by, consumers=self._role)
        self._answers = Answers(
            pipeline,
            "schedule.answers",
            {"answer": _ANSWER},
            stages=2,
            producers=Tma(self._role),
            consumers=[Threads(role) for role in pipeline.roles.values()],
        )
        pipeline.scheduler = self

    def grid(self, count: int, resident: int) -> int:
        """The CTAs to launch: a cluster for each tile. Those that run cancel the rest, and take their work."""
        return positive("count", count) * self.pipeline.cluster


class Answers(Ring):
    """The hardware writes each answer into every CTA of the cluster. Rank 0 asks, so only it waits for a free stage."""

    def _full(self) -> Signal:
        return Signal(arrivals=1, remote_stores=self.pipeline.cluster > 1)

    def _empty(self) -> Signal:
        span = self.pipeline.cluster
        return Signal(sum(self._arrivals(agent, span) for agent in self.consumers), span, first_only=span > 1)
