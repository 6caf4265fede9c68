"""Which warps of a CTA do which job, and how they share its registers."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from descriptors import DescriptorError
from descriptors.integers import round_up
from tmem.handle import Handle

if TYPE_CHECKING:
    from tcgen05.pipeline.pipeline import Pipeline

WARPGROUP = 4  # warps
REGISTER_COUNTS = range(24, 257, 8)

_REGISTER_FILE = 65536


class Role(Handle):
    """`warps` consecutive warps from `first_warp` on, which run one function. `Pipeline.role` makes one."""

    def __init__(self, pipeline: "Pipeline", name: str, first_warp: int, warps: int, registers: int | None) -> None:
        self.pipeline, self.name = pipeline, name
        self.first_warp, self.warps, self.registers = first_warp, warps, registers

    def __str__(self) -> str:
        return f"the role {self.name!r}"

    def warp_index(self) -> Any:
        """In the role's function: this warp's number within the role."""
        return self.pipeline._running().warp_in(self)

    def thread_index(self) -> Any:
        """In the role's function: this thread's number within the role."""
        return self.pipeline._running().thread_in(self)

    def tmem_lane(self) -> Any:
        """In the role's function: this thread's lane of tensor memory, which is its row of a 128-row accumulator.

        It is `thread_index` only in a role of four warps that starts at a multiple of four.
        """
        return self.pipeline._running().lane_of(self)

    def sync(self) -> None:
        """In the role's function: wait for all of its warps. The n-th role declared uses named barrier n."""
        self.pipeline._running().sync(self)


class Budget(NamedTuple):
    """The warps before `end` that no earlier budget covers, and the registers that each of their threads gets."""

    end: int
    registers: int | None


def warp_count(roles: Sequence[Role]) -> int:
    """Registers move between whole warpgroups, so idle warps may complete the last."""
    return round_up(sum(role.warps for role in roles), WARPGROUP if any(role.registers for role in roles) else 1)


def launch_registers(warps: int, blocks_per_sm: int) -> int:
    """What each thread starts with, in a kernel that moves registers."""
    return min(_REGISTER_FILE // (32 * warps * blocks_per_sm) // 8 * 8, REGISTER_COUNTS[-1])


def budgets(roles: Sequence[Role], blocks_per_sm: int) -> list[Budget]:
    """Runs of warps that have the same registers. A role that names none has its warpgroup's."""
    warps = warp_count(roles)
    if not any(role.registers for role in roles):
        return [Budget(warps, None)]
    start = launch_registers(warps, blocks_per_sm)
    counts = [_registers_of(group, roles) or start for group in range(warps // WARPGROUP)]
    if sum(counts) > start * len(counts):
        raise DescriptorError(
            f"the warpgroups would have {counts} registers a thread, {sum(counts)} in all, but they share "
            f"{start * len(counts)}: lower one role's `registers`"
        )
    runs = groupby(enumerate(counts, 1), key=lambda numbered: numbered[1])
    found = [Budget(WARPGROUP * max(run)[0], count) for count, run in runs]
    for role in roles:
        if any(role.first_warp < budget.end < role.first_warp + role.warps for budget in found):
            raise DescriptorError(f"{role} spans warpgroups whose registers differ: give it `registers` too")
    return found


def _registers_of(group: int, roles: Sequence[Role]) -> int | None:
    first = group * WARPGROUP
    inside = (role for role in roles if first - role.warps < role.first_warp < first + WARPGROUP)
    asked = {role.name: role.registers for role in inside if role.registers}
    if len(set(asked.values())) > 1:
        raise DescriptorError(f"roles in one warpgroup ask for {asked} registers, but its warps move together: agree")
    return next(iter(asked.values()), None)
