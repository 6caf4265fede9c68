"""How a role touches a ring's stages, which decides how it says that it has finished with one."""

from descriptors import DescriptorError
from tcgen05.pipeline.roles import WARPGROUP, Role


class Agent:
    """A role, and its way of access."""

    def __init__(self, role: Role) -> None:
        if not isinstance(role, Role):
            raise DescriptorError(f"{type(self).__name__} was given {role!r}: pass a role from `pipeline.role`")
        self.role = role
        self._check()

    def _check(self) -> None:
        """Refuse a role whose warps cannot work in this way."""

    def _need_one_warp(self) -> None:
        if self.role.warps != 1:
            raise DescriptorError(
                f"{self.role} has {self.role.warps} warps, and each would issue every {type(self).__name__} "
                "operation: give those to a role of one warp"
            )


class Threads(Agent):
    """The role's threads load and store, in shared or tensor memory. A bare role in a ring means this."""


class CpAsync(Agent):
    """The role's threads fill a stage by `cp.async`, for other threads to read. Its release does not wait for them."""


class Tma(Agent):
    """The role's warp copies by TMA. As a producer it fills the `items` named, or all those in shared memory."""

    def __init__(self, role: Role, *items: str) -> None:
        super().__init__(role)
        self.items = items

    def _check(self) -> None:
        self._need_one_warp()


class Mma(Agent):
    """The role's warp issues `tcgen05` MMAs or copies. In a CTA pair, such a role runs in the leader alone."""

    def _check(self) -> None:
        self._need_one_warp()


class Wgmma(Agent):
    """The role's warpgroups read by `wgmma`. They release a stage after the `wgmma.wait` that covers those reads."""

    def _check(self) -> None:
        role = self.role
        if role.first_warp % WARPGROUP or role.warps % WARPGROUP:
            raise DescriptorError(
                f"{role} has {role.warps} warps from warp {role.first_warp}, but wgmma takes whole warpgroups: "
                f"declare it first, with a multiple of {WARPGROUP} warps"
            )


class InTurn:
    """Consumers that take turns at a ring, in this order, so that each stage goes to only one of them."""

    def __init__(self, *consumers: Agent | Role) -> None:
        self.agents = tuple(map(as_agent, consumers))
        if len({(type(agent), agent.role.warps) for agent in self.agents}) != 1 or len(consumers) < 2:
            raise DescriptorError("InTurn takes two or more consumers of one kind and size: make them alike")


def as_agent(given: Agent | Role) -> Agent:
    return given if isinstance(given, Agent) else Threads(given)
