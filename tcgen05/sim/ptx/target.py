"""The GPU that a module's `.target` names."""

from __future__ import annotations

import re
from dataclasses import dataclass

from descriptors import Architecture, DescriptorError, Feature, architecture
from tcgen05.sim.findings import SimulationError

_MULTIPROCESSORS = {8: 108, 9: 132, 10: 148, 11: 20, 12: 170}  # A100, H100, B200, Thor, RTX 5090


@dataclass(frozen=True)
class Target:
    name: str
    architecture: Architecture

    @staticmethod
    def named(name: str) -> Target:
        try:
            # PTX for an older target is compiled again for whichever GPU runs it.
            return Target(name, architecture("sm_80" if re.fullmatch(r"sm_[2-7]\d", name) else name))
        except DescriptorError as error:
            raise SimulationError("unsupported", f".target: {error}") from None

    def has(self, feature: Feature) -> bool:
        return feature in self.architecture.features

    @property
    def generation(self) -> int:
        return self.architecture.capability[0]

    @property
    def multiprocessors(self) -> int:
        return _MULTIPROCESSORS.get(self.generation, 132)

    @property
    def resident_warps(self) -> int:
        """On one multiprocessor."""
        return 64 if self.generation in (9, 10) or self.architecture.capability == (8, 0) else 48

    @property
    def shared_start(self) -> int:
        """From sm_90 on, the driver keeps the first kilobyte of shared memory."""
        return 1024 if self.generation >= 9 else 0
