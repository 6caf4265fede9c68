"""The executor that needs no GPU."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from descriptors import TensorMap, architecture
from tcgen05.runtime.arrays import DeviceArray
from tcgen05.runtime.errors import LaunchError
from tcgen05.runtime.kernel import Kernel
from tcgen05.runtime.launch import Launch
from tcgen05.runtime.staging import host_arrays

if TYPE_CHECKING:
    from tcgen05 import sim


@dataclass(frozen=True)
class Simulator:
    """Runs launches through `tcgen05.sim`, as a GPU of `arch` with `sm_count` multiprocessors would.

    The default is a very small GPU, on which persistent kernels loop over tiles even for small problems.
    """

    arch: str = "sm_100a"
    sm_count: int = 4
    seed: int = 0
    numerics: Literal["fast", "hardware"] = "fast"

    def __post_init__(self) -> None:
        object.__setattr__(self, "arch", architecture(self.arch).name)

    @property
    def name(self) -> str:
        return f"the {self.arch} simulator"

    def resident_clusters(self, kernel: Kernel, size: int) -> int:
        """How many clusters of `size` CTAs run at once."""
        return max(1, self.sm_count // size)

    def run(self, *launches: Launch) -> "list[sim.Report]":
        """Run the launches in order, writing their NumPy arrays in place."""
        return [self._run(launch) for launch in launches]

    def _run(self, launch: Launch) -> "sim.Report":
        from tcgen05 import sim  # a process that launches only on GPUs never pays for this import

        kernel = launch.kernel
        for parameter, value in zip(kernel.parameters, launch.args, strict=True):
            if isinstance(value.array if isinstance(value, TensorMap) else value, DeviceArray):
                raise LaunchError(f"{parameter.name!r} is on a GPU, which the simulator cannot read: pass NumPy arrays")
        return sim.run(
            kernel.ptx,
            launch.args,
            grid=launch.grid,
            block=kernel.block,
            shared_bytes=kernel.shared_bytes,
            cluster=launch.cluster,
            entry=kernel.entry,
            seed=self.seed,
            numerics=self.numerics,
            in_use=host_arrays([launch]) if launch.pdl else [],  # the kernel before may be writing any of them
        )
