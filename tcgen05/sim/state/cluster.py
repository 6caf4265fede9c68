"""A cluster: CTAs that run at the same time and can reach each other's shared memory."""

from __future__ import annotations

import itertools

from tcgen05.sim.races.observer import Observer
from tcgen05.sim.state.agenda import Agenda
from tcgen05.sim.state.barriers import ClusterBarrier
from tcgen05.sim.state.cta import Cta
from tcgen05.sim.state.machine import Machine
from tcgen05.sim.state.memory import OFFSET_MASK, RANK_SHIFT


class Cluster:
    def __init__(self, machine: Machine, number: int) -> None:
        self.machine = machine
        self.number = number
        self.agenda = Agenda(machine, number)
        self.previous_grid = self.agenda.new_agent()  # whose one tick griddepcontrol.wait waits for
        self.waits_for_others = False  # it has polled global memory, or found tensor memory taken
        self.placement = machine.multiprocessors.place(number)
        x, y, z = machine.launch.first_cta(number)
        nx, ny, nz = machine.launch.cluster
        offsets = itertools.product(range(nz), range(ny), range(nx))
        self.ctas = [
            Cta(self.agenda, rank, (x + dx, y + dy, z + dz), self.placement)
            for rank, (dz, dy, dx) in enumerate(offsets)
        ]
        self.barrier = ClusterBarrier(number, [actor for cta in self.ctas for actor in cta.actors])

    def cta_at(self, warp: Observer, address: int) -> tuple[Cta, int]:
        """The CTA that a shared::cluster address lies in, and the offset there."""
        rank = address >> RANK_SHIFT
        if not 0 <= rank < len(self.ctas):
            message = f"the shared address {address:#x} is in CTA rank {rank}, but the cluster has {len(self.ctas)}"
            raise warp.error(
                "cluster" if 0 <= rank < 16 and self.machine.launch.explicit_cluster else "out-of-bounds", message
            )
        return self.ctas[rank], address & OFFSET_MASK

    def ctas_in(self, warp: Observer, mask: int) -> list[Cta]:
        if not 0 < mask < 1 << len(self.ctas):
            raise warp.error("cluster", f"the multicast mask {mask:#b} must select from {len(self.ctas)} CTAs")
        return [cta for cta in self.ctas if mask >> cta.rank & 1]
