"""A ring of stages between producers and consumers, and the arrivals that its two barriers a stage count."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from descriptors import DescriptorError, Feature, InstructionDescriptor, ScaleLayout, TileLayout
from descriptors.errors import one_of, positive
from tcgen05.pipeline.agents import Agent, CpAsync, InTurn, Mma, Threads, Tma, Wgmma, as_agent
from tcgen05.pipeline.items import TMA_ALIGNMENT, Bytes, Columns, Item, SharedItem, loaded_bytes, map_for
from tcgen05.pipeline.pipeline import Pipeline
from tcgen05.pipeline.roles import Role
from tmem.handle import Handle

if TYPE_CHECKING:
    from tcgen05.pipeline.tracing.stage import Stage

Agents = Agent | Role | Sequence[Agent | Role]

_STAGE_ATTRIBUTES = ("empty", "full", "index", "load", "load_bytes", "read", "release", "write")


class Signal(NamedTuple):
    """How one side of a ring tells the other, through the `full` or the `empty` barriers."""

    arrivals: int
    span: int = 1
    """The CTAs that tell each other: one, a pair or the cluster."""
    first_only: bool = False
    """Only the first of those CTAs waits."""
    remote_stores: bool = False
    """What is waited for was stored from another CTA."""


class Ring(Handle):
    """`stages` copies of the items in `holds`, which `producers` fill in turn and `consumers` then read.

    Every producer and consumer takes every stage, unless the consumers are `InTurn`. With no producers, the stages are
    scratch space, and `consume` waits until a stage's last use is over. `multicast` names the tiles that are the same
    in every CTA of the cluster (for pairs, in every other CTA), or maps each name to the `range` of the ranks that
    share rank 0's tile.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        name: str,
        holds: Mapping[str, Item],
        *,
        stages: int,
        producers: Agents,
        consumers: Agents | InTurn,
        multicast: Sequence[str] | Mapping[str, range] = (),
    ) -> None:
        if not isinstance(pipeline, Pipeline):
            raise DescriptorError(f"a ring belongs to a Pipeline, not a {type(pipeline).__name__}: make one of that")
        if name in pipeline.rings or not isinstance(holds, Mapping):
            raise DescriptorError(f"the ring {name!r} needs a new name, and then a dict from names to items: give both")
        self.pipeline, self.name, self.holds, self.stages = pipeline, name, dict(holds), positive("stages", stages)
        self._in_turn = isinstance(consumers, InTurn)
        self.producers = self._agents(producers)
        self.consumers = self._agents(consumers.agents if isinstance(consumers, InTurn) else consumers)
        self._in_shared = {key: item for key, item in holds.items() if isinstance(item, SharedItem)}
        self._has_mma = any(isinstance(agent, Mma) for agent in (*self.producers, *self.consumers))
        self._sharers = self._multicast_ranks(multicast)
        self._check_agents()
        for key in self._in_shared:
            self._place(key, holds[key])
        pipeline.plan.barriers(f"{name}.full", stages)
        pipeline.plan.barriers(f"{name}.empty", stages)
        if self._in_turn:
            pipeline.plan.barriers(f"{name}.turn", len(self.consumers))
            pipeline.plan.raw(f"{name}.places", 4, alignment=4, count=len(self.consumers))
        for key, item in holds.items():
            if key not in self._in_shared:
                self._place(key, item)
        pipeline.rings[name] = self

    def __str__(self) -> str:
        return f"the ring {self.name!r}"

    def produce(self) -> "Stage":
        """A producer's warps call: wait until the next stage is free, and take it. Release it when it is filled."""
        return self.pipeline._running().place(self, producing=True).take()

    def consume(self) -> "Stage":
        """A consumer's warps call: wait until the next stage is filled, and take it. Release it when it is read."""
        return self.pipeline._running().place(self, producing=False).take()

    def consumed(self, ago: int = 0) -> "Stage":
        """The stage that this role last consumed, or with `ago=1` the one before, to release it in a later step."""
        return self.pipeline._running().place(self, producing=False).taken(ago)

    def turn(self) -> AbstractContextManager[None]:
        """One of the consumers that are `InTurn` enters: wait for its turn, and keep it for the stages taken inside.

        Outside such a block, each `consume` is a turn of its own.
        """
        return self.pipeline._running().place(self, producing=False).turn()

    def tensor_map(self, name: str, array: Any, **options: Any) -> Any:
        """The map through which `Stage.load` fills the tile `name` from `array`. See `TileLayout.tensor_map`."""
        return map_for(self.share(name), array, options)

    def share(self, name: str) -> TileLayout:
        """The part of the tile `name` that one CTA loads, which is all of it unless it is multicast."""
        tile = self.holds.get(name)
        if not isinstance(tile, TileLayout):
            raise DescriptorError(f"{self} holds no tile named {name!r}: it has {list(self.holds)}")
        count = len(self._sharers.get(name, [0]))
        step = tile.swizzle.atom_rows if tile.major == "k" else tile.panel_width
        if tile.rows % (count * step):
            raise DescriptorError(
                f"{count} CTAs would share the {tile.rows} rows of {name!r}, but each loads a multiple of {step}: "
                "use a larger tile, fewer CTAs or, if it is MN-major, a narrower swizzle"
            )
        return replace(tile, rows=tile.rows // count)

    def _filled_by(self, agent: Tma) -> Sequence[str]:
        return agent.items or list(self._in_shared)

    def _expected_bytes(self, agent: Tma) -> int:
        return sum(loaded_bytes(self._in_shared[name]) for name in self._filled_by(agent)) * self._full().span

    def _full(self) -> Signal:
        """A pair's MMA reads and writes both CTAs, so its rings span the pair."""
        span = self.pipeline.cta_group if self._has_mma else 1
        arrivals = sum(1 if isinstance(agent, Tma) else self._arrivals(agent, span) for agent in self.producers)
        by_threads = any(isinstance(agent, Threads) for agent in self.producers)
        return Signal(arrivals, span, span == 2 and _only_mmas(self.consumers), span == 2 and by_threads)

    def _empty(self) -> Signal:
        """A multicast writes a stage in several CTAs, so all of them must have finished with it."""
        span = self.pipeline.cluster if self._sharers else self._full().span
        readers = self.consumers[:1] if self._in_turn else self.consumers
        arrivals = sum(self._arrivals(agent, span) for agent in readers)
        return Signal(arrivals, span, span == self.pipeline.cta_group == 2 and _only_mmas(self.producers))

    def _arrivals(self, agent: Agent, span: int) -> int:
        """Each warp arrives once, from every CTA of the span in which its role runs."""
        return agent.role.warps * (span // 2 if leads(agent.role) else span)

    def _agents(self, given: Agents) -> tuple[Agent, ...]:
        listed: Any = given if isinstance(given, list | tuple) else [given]
        agents = tuple(map(as_agent, listed))
        roles = [agent.role for agent in agents]
        if len(set(roles)) < len(roles) or any(role.pipeline is not self.pipeline for role in roles):
            raise DescriptorError(f"each side of {self} takes roles of its own pipeline, once each: change the list")
        return agents

    def _multicast_ranks(self, multicast: Sequence[str] | Mapping[str, range]) -> dict[str, range]:
        cluster, names = self.pipeline.cluster, [multicast] if isinstance(multicast, str) else multicast
        everyone = range(0, cluster, self.pipeline.cta_group if self._has_mma else 1)
        sharers = names if isinstance(names, Mapping) else dict.fromkeys(names, everyone)
        for name, ranks in sharers.items():
            if not isinstance(self.holds.get(name), TileLayout):
                raise DescriptorError(f"multicast names {name!r}, which is not a tile of {self}: name one that is")
            if not isinstance(ranks, range) or not ranks or ranks.start or cluster % (len(ranks) * ranks.step):
                raise DescriptorError(f"{name!r} is shared by {ranks}: use a range from 0 that tiles {cluster} ranks")
        return {name: ranks for name, ranks in sharers.items() if len(ranks) > 1}

    def _check_agents(self) -> None:
        if not self.consumers or any(isinstance(agent, Wgmma) for agent in self.producers):
            raise DescriptorError(f"{self} needs a consumer, and wgmma cannot be a producer: change its roles")
        copies = any(isinstance(agent, CpAsync) for agent in self.producers)
        if any(isinstance(agent, CpAsync) for agent in self.consumers) or (copies and self._has_mma):
            raise DescriptorError(f"CpAsync fills stages that threads read, unlike its part in {self}: use Threads")
        if self._in_turn and not self.producers:
            raise DescriptorError(f"{self} has no producer whose stages to take in turn: give each role its own ring")
        has_sums = any(isinstance(item, InstructionDescriptor) for item in self.holds.values())
        if has_sums and any(isinstance(agent, Threads) and agent.role.warps == 1 for agent in self.producers):
            raise DescriptorError(f"one warp's threads cannot fill an accumulator of {self}: declare it as Mma(role)")
        if self._has_mma:
            self.pipeline.plan.architecture.require(Feature.TCGEN05)
        copiers = [agent for agent in self.producers if isinstance(agent, Tma)]
        filled = [name for agent in copiers for name in self._filled_by(agent)]
        if len(set(filled)) < len(filled) or not {*self._sharers} <= {*filled} <= {*self._in_shared}:
            raise DescriptorError(
                f"TMA would fill {filled} of {self}, but it fills items in shared memory, each once, and all that are "
                f"multicast: give each producer its own of {list(self._in_shared)}, as in Tma(role, name)"
            )
        if copiers and self._has_mma and self.pipeline.cta_group == 2 and not _only_mmas(self.consumers):
            raise DescriptorError(f"in a pair only the leader sees TMA fill {self}: let MMAs alone consume it")

    def _place(self, key: str, item: Item) -> None:
        name, plan = f"{self.name}.{key}", self.pipeline.plan
        if key in _STAGE_ATTRIBUTES or key.startswith("_"):
            raise DescriptorError(f"an item is named {key!r}, but a stage has {one_of(_STAGE_ATTRIBUTES)}: rename it")
        match item:
            case TileLayout():
                self.share(key)
                plan.tile(name, item, self.stages)
            case ScaleLayout():
                plan.raw(name, item.nbytes, TMA_ALIGNMENT, self.stages)
            case Bytes(nbytes, alignment):
                plan.raw(name, nbytes, alignment, self.stages)
            case InstructionDescriptor():
                self.pipeline.columns.accumulator(name, item, self.stages)
            case Columns(count):
                self.pipeline.columns.add(name, count, self.stages)
            case _:
                kinds = "TileLayout, ScaleLayout, Bytes, InstructionDescriptor or Columns"
                raise DescriptorError(f"{key!r} is {item!r}, which a stage cannot hold: use a {kinds}")


def leads(role: Role) -> bool:
    """Whether the role runs only in the leader of a pair, as one that issues MMAs does."""
    rings = role.pipeline.rings.values() if role.pipeline.cta_group == 2 else ()
    return any(isinstance(agent, Mma) and agent.role is role for r in rings for agent in (*r.producers, *r.consumers))


def _only_mmas(agents: Sequence[Agent]) -> bool:
    return all(isinstance(agent, Mma) for agent in agents)
