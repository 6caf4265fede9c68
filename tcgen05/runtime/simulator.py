"""The executor that needs no GPU."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from descriptors import SharedMemoryPlan, TensorMap, architecture
from tcgen05.runtime.arrays import DeviceArray
from tcgen05.runtime.errors import LaunchError
from tcgen05.runtime.kernel import Kernel
from tcgen05.runtime.launch import Launch
from tcgen05.runtime.staging import host_arrays

if TYPE_CHECKING:
    from tcgen05 import sim

_OPTIONS = (
    *("seed", "numerics", "strict", "keep_going", "max_steps", "progress", "buffers"),
    *("multiprocessors", "cooperative", "plan"),
)


@dataclass(frozen=True)
class Simulator:
    """Runs launches through `tcgen05.sim`, as a GPU of `arch` with `sm_count` multiprocessors would.

    The default is a very small GPU, on which persistent kernels loop over tiles even for small problems.
    The other fields are options of `sim.run`. A kernel's variables last as long as the simulator, as on a GPU.
    """

    arch: str = "sm_100a"
    sm_count: int = 4
    seed: int = 0
    numerics: Literal["fast", "hardware"] = "fast"
    _: KW_ONLY
    strict: bool = False
    keep_going: bool = False
    max_steps: int = 1_000_000
    progress: bool | None = None
    timeline: str | os.PathLike[str] | None = None
    """A JSON file for the timeline. Of several launches in one call, the second goes to `NAME.1.json`, and so on."""
    buffers: Sequence[Any] = field(default=(), compare=False, repr=False)
    in_use: Sequence[Any] = field(default=(), compare=False, repr=False)
    """Arrays that the kernel before may still be using. A dependent launch's own arrays always count as such."""
    multiprocessors: int | None = None
    """How many the simulated GPU has, which bounds the CTAs that can run at once: by default, as many as a real one.

    `sm_count` is only what host code is told, so that it launches small persistent grids.
    """
    cooperative: bool = False
    plan: SharedMemoryPlan | None = field(default=None, compare=False, repr=False)
    stop_at: "sim.Stop | str | int | None" = None
    """A line at which to stop. Of several launches in one call, the first that has it stops, and no later one runs."""
    _modules: "dict[str, sim.Module]" = field(default_factory=dict, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "arch", architecture(self.arch).name)

    @property
    def name(self) -> str:
        """What to call it in a message, where a `Gpu` has its model's name."""
        return f"the {self.arch} simulator"

    def resident_clusters(self, kernel: Kernel, size: int) -> int:
        """How many clusters of `size` CTAs run at once."""
        return max(1, self.sm_count // size)

    def run(self, *launches: Launch) -> "list[sim.Report]":
        """Run the launches in order, writing their NumPy arrays in place. What they print goes to stdout."""
        reports: list[sim.Report] = []
        for number, launch in enumerate(launches):
            reports.append(self._run(launch, number, is_last=number == len(launches) - 1))
            if reports[-1].state:
                break
        return reports

    def _run(self, launch: Launch, number: int, is_last: bool) -> "sim.Report":
        from tcgen05 import sim  # a process that launches only on GPUs never pays for this import

        kernel = launch.kernel
        for parameter, value in zip(kernel.parameters, launch.args, strict=True):
            if isinstance(value.array if isinstance(value, TensorMap) else value, DeviceArray):
                raise LaunchError(f"{parameter.name!r} is on a GPU, which the simulator cannot read: pass NumPy arrays")
        module = self._modules.get(kernel.ptx) or sim.Module(kernel.ptx)
        if module.variables:
            self._modules[kernel.ptx] = module
        timeline = Path(self.timeline) if self.timeline else None
        stops = self.stop_at is not None and (is_last or module.can_stop_at(self.stop_at, kernel.entry))
        try:
            report = sim.run(
                module,
                launch.args,
                grid=launch.grid,
                block=kernel.block,
                shared_bytes=kernel.shared_bytes,
                cluster=launch.cluster,
                entry=kernel.entry,
                in_use=[*self.in_use, *(host_arrays([launch]) if launch.pdl else [])],
                stop_at=self.stop_at if stops else None,
                timeline=timeline.with_suffix(f".{number}{timeline.suffix}") if timeline and number else timeline,
                **{name: getattr(self, name) for name in _OPTIONS},
            )
        except sim.SimulationError as error:
            print(error.output, end="")
            raise
        print(report.output, end="")
        return report
