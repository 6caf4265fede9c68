"""One trace of a pipeline: its set-up, the branch for each role, and the checks that need the whole of a role."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from cutlass import Uint32

import tmem
from descriptors import DescriptorError, Feature
from tcgen05.pipeline.agents import Mma, Tma
from tcgen05.pipeline.pipeline import RUNNING, Pipeline
from tcgen05.pipeline.ring import Ring, leads
from tcgen05.pipeline.roles import WARPGROUP, Role, budgets, launch_registers
from tcgen05.pipeline.schedulers import Answers
from tcgen05.pipeline.tile_store import TileStore
from tcgen05.pipeline.tracing.place import Place
from tcgen05.pipeline.tracing.tiles import schedule
from tcgen05.pipeline.tracing.writer import Writer
from tcgen05.ptx import Mbarrier, SharedMemory, cluster, emit, loop, memory, only_if, threads, tma
from tmem.inline import COMPILED_FOR, Region, target

Branch = tuple[int, Callable[[], None]]
"""The warps before this one that no earlier branch took, and what they do."""


class Running:
    def __init__(self, pipeline: Pipeline, place: Any) -> None:
        target().require(Feature.TMA)
        _check_launch(pipeline)
        _check_leaders(pipeline)
        self.pipeline, self.shared, self.warp = pipeline, SharedMemory(pipeline.plan, place), threads.warp_index()
        self.rank = cluster.rank() if pipeline.cluster > 1 else Uint32(0)
        self.columns: Any = None
        self.role: Role | None = None
        self._places: dict[tuple[Ring, bool], Place] = {}
        self._writers: dict[TileStore, Writer] = {}
        self._cta_barriers: dict[Role, list[str]] = {}  # of each role that has been traced

    @contextmanager
    def started(self, tensor_maps: Sequence[Any]) -> Iterator[Any]:
        pipeline = self.pipeline
        if RUNNING.get():
            raise DescriptorError("a pipeline has already started here, and a kernel has one: use that")
        if pipeline.cluster > 1:  # in clusters of another size, barriers would wait for CTAs that do not exist
            emit("trap", when=cluster.size() != pipeline.cluster)
        copiers = (agent for ring in pipeline.rings.values() for agent in ring.producers if isinstance(agent, Tma))
        with only_if(self.warp == next((agent.role.first_warp for agent in copiers), 0)):
            for tensor_map in tensor_maps:
                tma.prefetch_map(tensor_map)
        for ring in pipeline.rings.values():
            self._init_barriers(ring)
        Mbarrier.fence_init()

        allocates = "columns" in vars(pipeline) and pipeline.columns.used
        if pipeline.cluster > 1 and not (allocates and pipeline.cta_group == 2):  # a pair's allocation has its own
            cluster.sync(relaxed=True)
        if allocates:
            slot = self.shared.address("pipeline.tmem_slot")
            allocation: Any = tmem.allocation(slot, pipeline.columns, cta_group=pipeline.cta_group)
        else:
            threads.sync()
            allocation = nullcontext()
        token = RUNNING.set(self)
        try:
            with allocation as self.columns:
                yield self.columns
        finally:
            RUNNING.reset(token)

    def run(self, functions: Mapping[str, Callable[[], None]]) -> None:
        pipeline, roles = self.pipeline, list(self.pipeline.roles.values())
        built_in = {"schedule": partial(schedule, pipeline.scheduler)} if pipeline.scheduler else {}
        wanted = [name for name in pipeline.roles if name not in built_in]
        if self._cta_barriers or self.role:
            raise DescriptorError(
                "the pipeline has already run, and each ring's laps count from its start: run it once"
            )
        if set(functions) != set(wanted) or not all(map(callable, functions.values())):
            raise DescriptorError(
                f"run was given {list(functions)}, but takes a function of no arguments for each of {wanted}: "
                "use functools.partial or a lambda"
            )
        functions = {**functions, **built_in}
        groups, first = [], 0
        for end, registers in budgets(roles, pipeline.blocks_per_sm):
            own = (role for role in roles if first <= role.first_warp < end)
            branches = [(r.first_warp + r.warps, partial(self._run_role, r, functions[r.name])) for r in own]
            groups.append((end, partial(self._run_group, registers, branches, end)))
            first = end
        self._choose(groups, first)
        _check_cta_barriers(self._cta_barriers)

    def place(self, ring: Ring, producing: bool) -> Place:
        if (ring, producing) not in self._places:
            side = "producers" if producing else "consumers"
            raise DescriptorError(
                f"{self.role or 'code outside `run`'} is not one of the {side} of {ring}: add it there"
            )
        return self._places[ring, producing]

    def writer(self, store: TileStore) -> Writer:
        self._need(store.role)
        return self._writers[store]

    def warp_in(self, role: Role) -> Uint32:
        self._need(role)
        return self.warp - role.first_warp

    def thread_in(self, role: Role) -> Uint32:
        return self.warp_in(role) * 32 + threads.lane_index()

    def lane_of(self, role: Role) -> Uint32:
        self._need(role)
        return self.warp % WARPGROUP * 32 + threads.lane_index()

    def sync(self, role: Role) -> None:
        self._need(role)
        if role.warps == 1:
            threads.sync_warp()
        else:
            threads.sync(list(self.pipeline.roles).index(role.name) + 1, 32 * role.warps)

    def _need(self, role: Role) -> None:
        if role is not self.role:
            raise DescriptorError(f"this belongs to {role}, but {self.role or 'code outside `run`'} called it: move it")

    def _init_barriers(self, ring: Ring) -> None:
        """All warps share this work, since one alone would hold up the first load by some hundred cycles."""
        for index in loop(self.warp, ring.stages, self.pipeline.threads // 32):
            for name, signal in (("full", ring._full()), ("empty", ring._empty())):
                if signal.arrivals:
                    self.shared.barrier(f"{ring.name}.{name}", index).init(signal.arrivals)
        if ring._in_turn:
            with only_if(self.warp == 0):
                for seat, agent in enumerate(ring.consumers):
                    self.shared.barrier(f"{ring.name}.turn", seat).init(agent.role.warps)
                places = self.shared.address(f"{ring.name}.places")
                memory.store_shared(places, [Uint32(0)], when=threads.lane_index() == 0)

    def _choose(self, branches: Sequence[Branch], end: int) -> None:
        """Nested `else`s, and not one `if` after another, so that no role holds registers for a later one."""
        if not branches:
            return
        (stop, body), *others = branches
        if stop == end:
            body()
            return
        chosen, rest = Region.branches(self.warp < stop, 2)
        with chosen.filled():
            body()
        with rest.filled():
            self._choose(others, end)

    def _run_group(self, registers: int | None, branches: Sequence[Branch], end: int) -> None:
        start = launch_registers(self.pipeline.threads // 32, self.pipeline.blocks_per_sm)
        if registers and registers != start:
            (threads.grow_registers if registers > start else threads.shrink_registers)(registers)
        self._choose(branches, end)

    def _run_role(self, role: Role, function: Callable[[], None]) -> None:
        with Region.branches(self.rank % 2 == 0, 1)[0].filled() if leads(role) else nullcontext():
            self.role = role
            self._places = {
                (ring, producing): Place(self, ring, agent, producing)
                for ring in self.pipeline.rings.values()
                for producing, agents in ((True, ring.producers), (False, ring.consumers))
                for agent in agents
                if agent.role is role
            }
            self._writers = {store: Writer(self, store) for store in self.pipeline.stores if store.role is role}
            token = threads.CTA_BARRIERS.set(self._cta_barriers.setdefault(role, []))
            try:
                function()
            finally:
                threads.CTA_BARRIERS.reset(token)
            for place in self._places.values():
                place.finish()
            for writer in self._writers.values():
                writer.finish()
        self.role, self._places = None, {}


def _check_launch(pipeline: Pipeline) -> None:
    """A launch by the DSL itself does not say its shape while the kernel is traced."""
    launch = COMPILED_FOR.get()
    if launch and (launch.block != (pipeline.threads, 1, 1) or launch.shared_bytes < pipeline.plan.nbytes):
        raise DescriptorError(
            f"the kernel is compiled for a block of {launch.block} and {launch.shared_bytes} shared bytes, but its "
            f"pipeline has {pipeline.threads} threads and {pipeline.plan.nbytes} bytes: use `pipeline.compile`"
        )
    if pipeline.scheduler and list(pipeline.roles)[-1] != "schedule":
        raise DescriptorError("a role was added after the DynamicScheduler, which counts them: declare it earlier")


def _check_cta_barriers(lines: Mapping[Role, Sequence[str]]) -> None:
    waits, absent = [line for found in lines.values() for line in found], [role for role in lines if not lines[role]]
    if waits and absent:
        raise DescriptorError(
            f"{waits[0]}: this waits for the whole CTA, but {absent[0]} never joins it: use the role's own `sync`"
        )


def _check_leaders(pipeline: Pipeline) -> None:
    for ring in pipeline.rings.values():
        for agent in (*ring.producers, *ring.consumers):
            if leads(agent.role) and not isinstance(agent, Mma) and not isinstance(ring, Answers):
                raise DescriptorError(
                    f"{agent.role} issues a pair's MMAs, so it runs in the leader alone, but {ring} needs it in both "
                    "CTAs: give that work to another role"
                )
