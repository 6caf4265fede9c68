"""What a heuristic is told about a problem."""

from dataclasses import dataclass
from typing import Any

from gemm.kernels.configs import Fusion, Major


@dataclass(frozen=True)
class Request:
    """All of a problem that the choice of kernel depends on."""

    m: int
    n: int
    k: int
    dtype: str = "bf16"
    a_major: Major = "k"
    b_major: Major = "k"
    fusion: Fusion = Fusion()
    tma_store: bool = True
    """The result has aligned rows."""
    batches: int = 1

    @property
    def persistent_options(self) -> dict[str, Any]:
        """The fields of a `PersistentConfig` that the problem dictates."""
        return {name: getattr(self, name) for name in ("dtype", "a_major", "b_major", "fusion", "tma_store")}


def stock_fusions(dtype: str) -> tuple[Fusion, ...]:
    """The epilogues for which a bundle has every tile."""
    return Fusion(dtype), Fusion(dtype, bias=dtype, activation="silu")
