"""Barriers in shared memory that count arrivals and bytes."""

from typing import Any

from cutlass import Int32, Uint32

from tcgen05.ptx import cluster
from tmem.handle import Handle
from tmem.inline import At, assembly, emit
from tmem.values import predicate, shared_address, whole

_COUNTS = range(2**20)


class Mbarrier(Handle):
    """The 8-byte barrier at a shared address; `barrier[i]` is the i-th of an array that starts there.

    A phase completes once all its arrivals have come and all the bytes it expects have landed. Whole warps call
    every method, and a warp's call counts as one arrival.
    """

    BYTES = 8
    """The size of one barrier, and its alignment."""

    def __init__(self, place: Any) -> None:
        self.address = shared_address(place)

    def __getitem__(self, index: Any) -> "Mbarrier":
        return Mbarrier(self.address + Uint32(whole("index", index, Int32)) * self.BYTES)

    __iter__ = None  # an array of barriers has no end for iteration to stop at

    def init(self, arrivals: Any) -> None:
        """Start phase 0. Follow the last `init` with `fence_init` and a CTA or cluster barrier."""
        count = whole("arrivals", arrivals, legal=_COUNTS[1:])
        emit("mbarrier.init.shared::cta.b64", At(self.address), count, elect=True)

    @staticmethod
    def fence_init() -> None:
        """Order this warp's `init`s before the copy engine's and other CTAs' use of the barriers."""
        emit("fence.mbarrier_init.release.cluster")

    def arrive(self, *, when: Any = True) -> None:
        """Arrive once. To publish what other lanes wrote or read, call `threads.sync_warp` first."""
        emit("mbarrier.arrive.shared::cta.b64", "_", At(self.address), elect=True, when=when)

    def arrive_at(self, rank: Any, *, when: Any = True, cluster_scope: bool = False) -> None:
        """Arrive once on the same barrier of CTA `rank`. That frees a buffer; only `cluster_scope` publishes stores."""
        scope = ".release.cluster" if cluster_scope else ""
        remote = cluster.map_address(self.address, rank)
        emit(f"mbarrier.arrive{scope}.shared::cluster.b64", "_", At(remote), elect=True, when=when)

    def arrive_expecting(self, nbytes: Any, *, when: Any = True) -> None:
        """Arrive once, and hold the phase open until `nbytes` more bytes have been copied in."""
        nbytes = whole("nbytes", nbytes, legal=_COUNTS)
        emit("mbarrier.arrive.expect_tx.shared::cta.b64", "_", At(self.address), nbytes, elect=True, when=when)

    def wait(self, parity: Any, *, cluster_scope: bool = False, when: Any = True) -> None:
        """Wait for the phase of that parity to complete. On a fresh barrier, parity 1 passes at once.

        `cluster_scope` also makes visible what other CTAs stored before they completed the phase.
        """
        scope = ".acquire.cluster" if cluster_scope else ""
        attempt = f"mbarrier.try_wait.parity{scope}.shared::cta.b64 done, $0, $1;"
        guard = [] if when is True else [predicate("when", when)]
        attempt = f"not.pred done, $2; @$2 {attempt}" if guard else attempt
        text = f"{{ .reg .pred done;\nretry:\n{attempt}\n@!done bra retry;\n}}"
        assembly(text, At(self.address), whole("parity", parity), *guard)
