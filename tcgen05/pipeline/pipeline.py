"""The whole of a warp-specialised kernel's structure, to which the other parts add themselves."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

from descriptors import Architecture, DescriptorError, Feature, SharedMemoryPlan
from descriptors.errors import integer, positive
from tcgen05.pipeline.roles import REGISTER_COUNTS, Role, budgets, warp_count
from tmem import ColumnPlan
from tmem.handle import Handle

if TYPE_CHECKING:
    from tcgen05.pipeline.ring import Ring
    from tcgen05.pipeline.schedulers import DynamicScheduler
    from tcgen05.pipeline.tile_store import TileStore
    from tcgen05.pipeline.tracing.running import Running
    from tcgen05.runtime import Gpu, Kernel, Launch, Simulator

RUNNING: ContextVar["Running | None"] = ContextVar("running", default=None)

_MOST_WARPS = 32
_MOST_CTAS = 8


class Pipeline(Handle):
    """A CTA's roles and memory. `plan` is a target, such as "sm_100a", or a `SharedMemoryPlan` to add to.

    The kernel is launched in clusters of `cluster` CTAs. With `cta_group=2` they work in pairs, whose even rank leads.
    """

    def __init__(
        self,
        plan: str | Architecture | SharedMemoryPlan = "sm_100a",
        *,
        cluster: int | None = None,
        cta_group: int = 1,
        blocks_per_sm: int = 1,
    ) -> None:
        self.plan = plan if isinstance(plan, SharedMemoryPlan) else SharedMemoryPlan(plan)
        self.cta_group = integer("cta_group", cta_group)
        self.cluster = cta_group if cluster is None else positive("cluster", cluster)
        self.blocks_per_sm = positive("blocks_per_sm", blocks_per_sm)
        if cta_group not in (1, 2) or self.cluster % cta_group or self.cluster > _MOST_CTAS:
            raise DescriptorError(
                f"cluster is {self.cluster} and cta_group is {cta_group}, but a cluster has up to {_MOST_CTAS} CTAs, "
                "which work alone (1) or in whole pairs (2): change either"
            )
        self.roles: dict[str, Role] = {}
        self.rings: dict[str, Ring] = {}
        self.stores: list[TileStore] = []
        self.scheduler: DynamicScheduler | None = None

    def role(self, name: str, warps: int = 1, *, registers: int | None = None) -> Role:
        """Give the next `warps` warps a job. With `registers`, their warpgroups keep or take that many a thread."""
        first = sum(role.warps for role in self.roles.values())
        if name in self.roles or not name.isidentifier():
            raise DescriptorError(
                f"a role is named {name!r}, but that will be a keyword of `run`: use a new identifier"
            )
        if first + positive("warps", warps) > _MOST_WARPS:
            raise DescriptorError(f"{name!r} would bring the CTA to {first + warps} warps: use at most {_MOST_WARPS}")
        if registers is not None and integer("registers", registers) not in REGISTER_COUNTS:
            raise DescriptorError(f"registers is {registers}, but it is a multiple of 8 from 24 to 256: round it")
        self.roles[name] = Role(self, name, first, warps, registers)
        return self.roles[name]

    @cached_property
    def columns(self) -> ColumnPlan:
        """The tensor memory that `start` allocates. Rings add to it, and so may you."""
        self.plan.architecture.require(Feature.TCGEN05)
        self.plan.tmem_slot("pipeline.tmem_slot")
        return ColumnPlan()

    @property
    def threads(self) -> int:
        """The size of the CTA."""
        return 32 * warp_count(list(self.roles.values()))

    def compile(self, kernel: Any, *constants: Any, arch: str | None = None) -> "Kernel":
        """`tcgen05.runtime.compile`, with this pipeline's threads and shared memory, for its target or for `arch`."""
        from tcgen05 import runtime

        budgets(list(self.roles.values()), self.blocks_per_sm)
        shape: dict[str, Any] = {"block": self.threads, "shared_bytes": self.plan.nbytes}
        arch = arch or self.plan.architecture.name
        return runtime.compile(kernel, *constants, arch=arch, blocks_per_sm=self.blocks_per_sm, **shape)

    def launch(
        self,
        executor: "Gpu | Simulator",
        kernel: Any,
        args: Sequence[Any],
        *,
        grid: int | tuple[int, ...] | None = None,
        tiles: int | None = None,
        pdl: bool = False,
    ) -> "Launch":
        """The launch for `executor.run`, in this pipeline's clusters. `kernel` is a function, or from `compile`.

        Give a `grid` of CTAs, or the number of `tiles` that a scheduler is to hand out.
        """
        from tcgen05 import runtime
        from tcgen05.pipeline.schedulers import StaticScheduler

        if (grid is None) == (tiles is None):
            raise DescriptorError(f"grid is {grid} and tiles is {tiles}, but each decides the launch's size: give one")
        if not isinstance(kernel, runtime.Kernel):
            kernel = self.compile(kernel, arch=executor.arch)
        if tiles is not None:
            resident = executor.resident_clusters(kernel, self.cluster)
            grid = (self.scheduler or StaticScheduler(self)).grid(tiles, resident)
        return runtime.Launch(kernel, args, grid=grid or 0, cluster=self.cluster, pdl=pdl)

    def tensor_address(self, name: str, index: Any = 0) -> Any:
        """In a kernel that has started: the address, at lane 0, of item `index` of a range added to `columns`."""
        return self._running().columns + self.columns[name].at(index)

    def start(self, *, prefetch: Sequence[Any] = (), place: Any = None) -> AbstractContextManager[Any]:
        """Every warp enters: set up the barriers, fetch the tensor maps in `prefetch`, and hold the tensor memory.

        It gives the address of `columns`, or None. Entering is a barrier of the whole cluster. The plan lies at the
        start of dynamic shared memory, or at `place` if CuTe's allocator shares that.
        """
        from tcgen05.pipeline.tracing.running import Running

        return Running(self, place).started(prefetch)

    def run(self, /, **functions: Callable[[], None]) -> None:
        """Every warp calls, once: each role runs the function under its name. Outside `start`, it does that too."""
        if RUNNING.get():
            self._running().run(functions)
            return
        with self.start():
            self._running().run(functions)

    def _running(self) -> "Running":
        running = RUNNING.get()
        if running is None or running.pipeline is not self:
            raise DescriptorError(
                "this part works only in a kernel, inside a function given to its own pipeline's `run`"
            )
        return running
