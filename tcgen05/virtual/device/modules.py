"""Loaded code. With one GPU, CUDA's libraries and modules are the same thing, and so are its kernels and functions."""

import ctypes
import functools
import math
import re

import numpy as np

from descriptors.integers import ceil_div, round_up
from tcgen05 import sim
from tcgen05.virtual import models
from tcgen05.virtual.device import binaries, cubins
from tcgen05.virtual.device.errors import CannotRun, CudaError, require
from tcgen05.virtual.device.handles import Handled
from tcgen05.virtual.device.memory import Block, Memory
from tcgen05.virtual.models import Model

_ASSUMED_REGISTERS = 32  # for PTX that was never assembled
_REGISTER_UNIT, _SHARED_UNIT, _WARP_SIZE, _SCHEDULERS = 256, 128, 32, 4  # how an SM hands out its resources


class Module(Handled):
    def __init__(self, image: bytes, model: Model, memory: Memory) -> None:
        self.model, self._memory = model, memory
        self.code = binaries.choose_code(image, model)
        try:
            self.parsed = sim.Module(self.code.ptx)
        except sim.SimulationError as error:
            raise CudaError("INVALID_PTX", str(error)) from None
        self.variables: dict[str, Block] = {
            name: memory.adopt(data, "variable") for name, data in self.parsed.variables.items() if data.size
        }
        self.kernels = {name: Kernel(self, name) for name in self.parsed.kernels}
        super().__init__()

    @functools.cached_property
    def register_counts(self) -> dict[str, int]:
        return cubins.register_counts(self.code.cubin) if self.code.cubin else {}

    def kernel(self, name: str) -> "Kernel":
        require(name in self.kernels, f"the module has no kernel {name!r}, only {list(self.kernels)}", "NOT_FOUND")
        return self.kernels[name]

    def variable(self, name: str) -> Block:
        require(name in self.variables, f"the module has no variable {name!r}", "NOT_FOUND")
        return self.variables[name]

    def destroy(self) -> None:
        for kernel in self.kernels.values():
            kernel.destroy()
        for block in self.variables.values():
            self._memory.free(block)
        super().destroy()


class Kernel(Handled):
    def __init__(self, module: Module, name: str) -> None:
        super().__init__()
        self.module, self.name = module, name
        self.c_name = ctypes.create_string_buffer(name.encode())

    @functools.cached_property
    def info(self) -> sim.KernelInfo:
        try:
            return self.module.parsed.kernels[self.name]
        except sim.SimulationError as error:
            raise CannotRun("NOT_SUPPORTED", f"the simulator cannot run {self.name}. {error}") from None

    @functools.cached_property
    def attributes(self) -> dict[str, int]:
        """By the driver's names. A program may change some of them."""
        directives, target = self.info.directives, self.module.code.target
        bounded_threads = math.prod(directives.get("reqntid") or directives.get("maxntid") or (models.MAX_THREADS,))
        registers = self.module.register_counts.get(self.name) or _ASSUMED_REGISTERS
        cluster = (*directives["reqnctapercluster"], 1, 1) if "reqnctapercluster" in directives else (0, 0, 0)
        constants = re.findall(r"^[.\w \t]*\.const\b[^=;\[]*?([\w$]+)\s*[=;\[]", self.module.code.ptx, re.M)
        return {
            "MAX_THREADS_PER_BLOCK": min(bounded_threads, _warps_that_fit(registers) * _WARP_SIZE),
            "SHARED_SIZE_BYTES": self.info.static_shared_bytes,
            "CONST_SIZE_BYTES": sum(np.size(self.module.parsed.variables.get(name, ())) for name in constants),
            "LOCAL_SIZE_BYTES": self.info.local_bytes,
            "NUM_REGS": registers,
            "PTX_VERSION": 10 * target.major + target.minor,
            "BINARY_VERSION": 10 * self.module.model.capability[0] + self.module.model.capability[1],
            "MAX_DYNAMIC_SHARED_SIZE_BYTES": models.DEFAULT_SHARED_BYTES - self.info.static_shared_bytes,
            "PREFERRED_SHARED_MEMORY_CARVEOUT": -1,
            "CLUSTER_SIZE_MUST_BE_SET": int("explicitcluster" in directives),
            "REQUIRED_CLUSTER_WIDTH": cluster[0],
            "REQUIRED_CLUSTER_HEIGHT": cluster[1],
            "REQUIRED_CLUSTER_DEPTH": cluster[2],
            "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": 0,
        }

    @property
    def required_cluster(self) -> tuple[int, int, int] | None:
        x, y, z = (self.attributes[f"REQUIRED_CLUSTER_{side}"] for side in ("WIDTH", "HEIGHT", "DEPTH"))
        return (x, y or 1, z or 1) if x else None

    @property
    def largest_cluster(self) -> int:
        largest = self.module.model.largest_cluster
        return largest if self.attributes["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"] else min(8, largest)

    @property
    def parameter_spans(self) -> list[slice]:
        """Where each parameter lies when all are packed in one buffer."""
        spans, end = [], 0
        for parameter in self.info.parameters:
            start = round_up(end, parameter.alignment)
            spans.append(slice(start, end := start + parameter.size))
        return spans

    def resident_ctas(self, threads: int, dynamic_shared_bytes: int) -> int:
        """How many CTAs one SM holds at once. Like the driver, this takes no notice of launch bounds."""
        model, warps = self.module.model, ceil_div(threads, _WARP_SIZE)
        if threads > models.MAX_THREADS or dynamic_shared_bytes > self.attributes["MAX_DYNAMIC_SHARED_SIZE_BYTES"]:
            return 0
        shared_bytes = self.info.static_shared_bytes + dynamic_shared_bytes + models.RESERVED_SHARED_BYTES
        return min(
            model.ctas_per_sm,
            model.threads_per_sm // _WARP_SIZE // warps,
            _warps_that_fit(self.attributes["NUM_REGS"]) // warps,
            model.shared_bytes_per_sm // round_up(shared_bytes, _SHARED_UNIT),
        )


def _warps_that_fit(registers_per_thread: int) -> int:
    registers_per_warp = round_up(registers_per_thread * _WARP_SIZE, _REGISTER_UNIT)
    return models.REGISTERS_PER_SM // _SCHEDULERS // registers_per_warp * _SCHEDULERS
