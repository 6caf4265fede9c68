"""The dynamic tile scheduler, on cluster launch control.

The grid has a cluster for every cluster of tiles. Those that run cancel the ones that have not started, and take
their tiles. So an SM that is slow, or is busy with another stream, simply does fewer.
"""

from collections.abc import Iterator

from cutlass import Boolean, Uint32

from gemm.kernels.configs import Sm100Config
from gemm.kernels.parts.ring import Ring, Stage
from gemm.kernels.parts.scheduler import PersistentTiles, Shape, Tile
from tcgen05.ptx import SharedMemory, Variable, launch_control, loop_while, threads, tma


class StolenTiles(PersistentTiles):
    """The same tile order, with the hardware saying which index comes next.

    Its answers arrive through a ring in every CTA of the cluster. Rank 0 asks, so only its empty barriers count.
    """

    def __init__(self, cfg: Sm100Config, shape: Shape, band: Uint32, shared: SharedMemory) -> None:
        super().__init__(cfg, shape, band)
        self._size, self._readers = cfg.cluster_size, cfg.cluster_size * (cfg.threads // 32 - 1) + cfg.issuers
        self._requests, self._answers = Ring(shared, "work"), Ring(shared, "work")  # the two ends of one ring
        self._throttle = shared.barrier("throttle")

    def init(self) -> None:
        """One warp calls. Every warp reads every answer, except the idle MMA warp of a pair."""
        self._answers.init(consumers=self._readers)
        self._throttle.init(1)

    def __iter__(self) -> Iterator[Tile]:
        for index in self._indices():
            yield self.tile(index)

    def want_next(self) -> None:
        """The TMA warp calls as it starts a tile. Asking any earlier would hoard tiles that idle SMs could have."""
        self._throttle.arrive()

    def schedule(self) -> None:
        """Scheduler warp: ask for one more cluster of tiles each time that the TMA warp starts one."""
        asks, parity = threads.block_index() % self._size == 0, Variable(Uint32(0))
        for _ in self._indices():
            self._throttle.wait(parity.value)
            parity.value ^= 1
            slot = self._requests.acquire(when=asks)
            slot.full.arrive_expecting(launch_control.RESPONSE_BYTES)
            launch_control.try_cancel(slot.address("responses"), slot.full, multicast=self._size > 1, when=asks)

    def _indices(self) -> Iterator[Uint32]:
        """The cluster's own index, then each one that it is granted."""
        first_cta, granted = Variable(threads.block_index()), Variable(Boolean(True))
        for _ in loop_while(lambda: granted.value):
            yield first_cta.value // self._size
            slot = self._answers.wait_full(cluster_scope=self._size > 1)
            granted.value, (first_cta.value, _, _) = launch_control.read_response(slot.address("responses"))
            self._release(slot)

    def _release(self, slot: Stage) -> None:
        tma.fence_shared_writes()  # orders this read before the asynchronous write of a later answer
        threads.sync_warp()
        if self._size > 1:
            slot.empty.arrive_at(0)
        else:
            slot.empty.arrive()
