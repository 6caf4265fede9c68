"""Run one kernel of your own choosing: from a problem and a configuration to the launch that both executors take."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from gemm.kernels.configs.base import MAX_SPLITS, Config, ConfigError, Executor, Job, need
from gemm.kernels.configs.sm100 import timestamps_shape
from gemm.problem import Problem
from tcgen05.runtime import Kernel, Launch

__all__ = ["Choice", "Problem", "compile_config", "gemm_launch", "timestamps_shape"]

_DICTATED = ("arch", "dtype", "b_dtype", "fusion", "a_major", "b_major", "a_alignment", "b_alignment", "grouping")
_LEFT_OUT = (*_DICTATED, "config")


@dataclass(frozen=True)
class Choice:
    """A kernel, and the settings that need no recompiling."""

    config: Config
    splits: int = 1
    """How many CTAs share a tile's K."""
    band: int = 8
    """The height, in clusters, of each band in a persistent kernel's order of tiles."""

    def __post_init__(self) -> None:
        if not isinstance(self.config, Config):  # a configuration's repr is too slow to spell for every candidate
            raise ConfigError(f"config is {self.config!r}: pass one from gemm.kernels.configs")
        need(type(self.band) is int and self.band > 0, f"band is {self.band!r}, but it is a count: use 1 or more")
        need(self.splits in range(1, MAX_SPLITS + 1), f"splits is {self.splits!r}: use 1 to {MAX_SPLITS}, one cluster")
        clustered = (self.splits > 1) == self.config.clustered
        need(clustered, f"splits is {self.splits}: set a split-K configuration's `clustered` just when it exceeds 1")

    @property
    def sums_in_order(self) -> bool:
        """Whether one accumulator takes all of K from first to last, which gives the same bits for any tile."""
        return self.config.SUMS_IN_ORDER and self.splits == 1

    @property
    def name(self) -> str:
        """As `explain()` and tuning files spell it. It omits defaults, so that it stays the same in later releases."""
        settings = [
            f"{field.name}={getattr(part, field.name)}"
            for part in (self.config, self)
            for field in dataclasses.fields(part)
            if field.name not in _LEFT_OUT
            and (getattr(part, field.name) != field.default or field.name in ("tile_m", "tile_n"))
        ]
        return f"{self.config.KERNEL.partition(':')[2]}({', '.join(settings)})"


def compile_config(config: Config) -> Kernel:
    """The kernel that a configuration describes, from the cache or the bundle if either has it."""
    return config.compile()


def gemm_launch(
    problem: Problem, choice: Choice, executor: Executor, pdl: bool = False, timestamps: Any = None
) -> Launch:
    """The launch that computes `problem`, for `executor.run`. A kernel that does not fit the problem is refused.

    `timestamps` is a uint64 array of `timestamps_shape`, for a configuration that records them.
    """
    return choice.config.launch(Job(problem, choice.splits, choice.band, timestamps), executor, pdl)
