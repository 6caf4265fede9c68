"""The three generations of MMA, and tensor memory's instructions."""

from . import mma_sync, tcgen05_mma, tcgen05_moves, tcgen05_sync, wgmma  # noqa: F401
