"""Seeded draws of what a mixture of experts runs: FP8, grouped and gated products. Their rival is torch."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from gemm.bench.cases import Case, log_uniform
from gemm.bench.models import MODELS, WEIGHTS


@dataclass(frozen=True, kw_only=True)
class ExpertCase(Case):
    """In a grouped case, each of the `m` rows goes to one of the `groups` at random."""

    RIVAL = "torch"

    kind: Literal["fp8 blocks", "fp8 rows", "grouped", "gated"]
    groups: int = 1

    @property
    def flops(self) -> int:
        """Counted at the rate of 16-bit ones, which is half FP8's."""
        return self.m * self.weight_bytes // self.groups

    @property
    def weight_bytes(self) -> int:
        return self.groups * self.n * self.k * {"grouped": 2, "gated": 4}.get(self.kind, 1)

    @property
    def nbytes(self) -> int:
        return self.m * self.k * (1 if self.kind.startswith("fp8") else 2) + self.weight_bytes + 2 * self.m * self.n

    @property
    def label(self) -> str:
        return super().label + (f" in {self.groups}" if self.kind == "grouped" else "")


class _Mixture(NamedTuple):
    experts: int
    hidden: int
    mlp: int


_MIXTURES = {
    "DeepSeek-V2-Lite": _Mixture(64, 2048, 1408),
    "DeepSeek-V3, an eighth": _Mixture(32, 7168, 2048),
    "GLM-4.5-Air, a half": _Mixture(64, 4096, 1408),
    "gpt-oss 20B": _Mixture(32, 2880, 2880),
    "Llama 4 Scout, a half": _Mixture(8, 5120, 8192),
    "Mixtral 8x7B": _Mixture(8, 4096, 14336),
    "OLMoE": _Mixture(64, 2048, 1024),
    "Phi-3.5-MoE": _Mixture(16, 4096, 6400),
    "Qwen1.5-MoE": _Mixture(60, 2048, 1408),
    "Qwen3 30B-A3B": _Mixture(128, 2048, 768),
    "Qwen3 235B-A22B, a quarter": _Mixture(32, 4096, 1536),
}
_FP8_WEIGHTS = [(n, k) for n, k in WEIGHTS if n % 128 == 0 and k % 512 == 0]  # torch takes no others by blocks
_GATED_WEIGHTS = sorted({(model.mlp, model.hidden) for model in MODELS.values() if model.gated})


def _fp8(kind: Literal["fp8 blocks", "fp8 rows"], source: random.Random) -> ExpertCase:
    return ExpertCase(log_uniform(source, 16, 8192, step=4), *source.choice(_FP8_WEIGHTS), kind=kind)


def _grouped(rows: int, source: random.Random) -> ExpertCase:
    """The experts' joined gate and up projections, or their down projections, on about `rows` rows each."""
    experts, hidden, mlp = source.choice(list(_MIXTURES.values()))
    m = round(experts * rows * source.uniform(0.9, 1.1))
    return ExpertCase(m, *source.choice([(2 * mlp, hidden), (hidden, mlp)]), kind="grouped", groups=experts)


def _gated(source: random.Random) -> ExpertCase:
    return ExpertCase(log_uniform(source, 1, 8192), *source.choice(_GATED_WEIGHTS), kind="gated")


EXPERT_DRAWS: dict[str, Callable[[random.Random], Case]] = {
    "fp8-blocks": partial(_fp8, "fp8 blocks"),
    "fp8-rows": partial(_fp8, "fp8 rows"),
    "groups-256": partial(_grouped, 256),
    "groups-4": partial(_grouped, 4),
    "gated": _gated,
}
