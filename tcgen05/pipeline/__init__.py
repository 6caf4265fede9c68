"""The parts of a warp-specialised kernel: roles, the rings between them, tile schedulers and an accumulator's store.

They are declared on the host, which loads no DSL, and used inside the kernel. Barriers, parities, counts and fences
follow from the declarations.
"""

from typing import TYPE_CHECKING

from tcgen05.pipeline.agents import CpAsync, InTurn, Mma, Threads, Tma, Wgmma
from tcgen05.pipeline.items import Bytes, Columns
from tcgen05.pipeline.pipeline import Pipeline
from tcgen05.pipeline.ring import Ring
from tcgen05.pipeline.roles import Role
from tcgen05.pipeline.schedulers import DynamicScheduler, StaticScheduler
from tcgen05.pipeline.tile_store import TileStore
from tmem.lazy import lazy_attributes

if TYPE_CHECKING:
    from tcgen05.pipeline.tracing.order import in_bands
    from tcgen05.pipeline.tracing.stage import Stage
else:
    __getattr__, __dir__ = lazy_attributes(__name__, (f"{__name__}.tracing.stage", f"{__name__}.tracing.order"))

__all__ = [
    "Bytes",
    "Columns",
    "CpAsync",
    "DynamicScheduler",
    "InTurn",
    "Mma",
    "Pipeline",
    "Ring",
    "Role",
    "Stage",
    "StaticScheduler",
    "Threads",
    "TileStore",
    "Tma",
    "Wgmma",
    "in_bands",
]
