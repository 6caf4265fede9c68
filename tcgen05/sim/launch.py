"""A checked launch: its shape, the addresses of its variables and the registers that every warp starts with."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from descriptors import Feature
from descriptors.integers import ceil_div, round_up

from .arguments import Argument, array_behind, pack_argument
from .decoder import constant_bits
from .findings import SimulationError
from .lanes import STORAGE, WARP_SIZE, Array, splat
from .memory import RANK_SHIFT, GlobalMemory
from .operands import Number
from .program import Program
from .special import special_values
from .symbols import Storage
from .syntax import TYPE_BITS, Variable
from .warp import Twin

if TYPE_CHECKING:
    from .warp import Warp

Dim3 = tuple[int, int, int]
Dims = int | Sequence[int]

MAX_WARPS = 1 << 20
_MAX_THREADS = 1024
_MAX_CLUSTER = 16
_MAX_LOCAL_BYTES = 512 * 1024
_REGISTERS_PER_SM = 65536
_BANK_ALIGNMENT = 256


class Launch:
    def __init__(
        self,
        program: Program,
        args: Sequence[Argument],
        grid: Dims,
        block: Dims,
        cluster: Dims | None,
        shared_bytes: int,
        buffers: Sequence[Array],
    ) -> None:
        self.program = program
        self.target = program.target
        self.multiprocessors = self.target.multiprocessors
        directives = program.entry.directives
        self.grid = as_dim3("grid", grid)
        self.block = as_dim3("block", block, (_MAX_THREADS, _MAX_THREADS, 64))
        required = directives.get("reqnctapercluster")
        self.cluster = as_dim3("cluster", (required or 1) if cluster is None else cluster, (_MAX_CLUSTER,) * 3)
        self.explicit_cluster = bool(required) or "explicitcluster" in directives or math.prod(self.cluster) > 1
        self.clusters = tuple(size // part for size, part in zip(self.grid, self.cluster, strict=True))
        self.threads = math.prod(self.block)
        self.warps = ceil_div(self.threads, WARP_SIZE)
        self._check_shape(directives)
        # The assembler may use fewer. The most is the kindest to setmaxnreg, which trades within this total.
        fitting = _REGISTERS_PER_SM // (self.warps * WARP_SIZE) // 8 * 8
        self.registers_per_thread = min(256, fitting, *directives.get("maxnreg", ()))

        if not isinstance(shared_bytes, int | np.integer) or shared_bytes < 0:
            raise SimulationError("launch", f"shared_bytes must be a whole number of bytes, not {shared_bytes!r}")
        self.shared_bytes = int(shared_bytes)
        self._addresses: dict[Storage, int] = {}
        self.shared_end = self._place_shared()
        self.local_bytes = self._place("local", 0, 32)
        if self.local_bytes > _MAX_LOCAL_BYTES:
            raise SimulationError("launch", f"a thread needs {self.local_bytes} bytes of local memory, over 512 KiB")
        self.memory = GlobalMemory(self._place_global(args, buffers))
        self._templates: dict[int, list[Array]] = {}

    @property
    def resident_clusters(self) -> int:
        """How many clusters the GPU could hold at once, at the most."""
        by_shared = (self.target.architecture.shared_bytes + 1024) // (
            self.shared_end - self.target.shared_start + 1024
        )
        per_multiprocessor = max(1, min(32, 64 // self.warps, by_shared))
        return max(1, self.multiprocessors * per_multiprocessor // math.prod(self.cluster))

    def first_cta(self, cluster_number: int) -> Dim3:
        (x, y, z), (across, down, _) = self.cluster, self.clusters
        return cluster_number % across * x, cluster_number // across % down * y, cluster_number // (across * down) * z

    def start_registers(self, warp: Warp) -> None:
        symbols, rank = self.program.symbols, warp.cta.rank
        if rank not in self._templates:
            template = [splat(symbols.constants.get(slot, -1), bits) for slot, bits in enumerate(symbols.bits)]
            for slot, (storage, offset) in symbols.addresses.items():
                window = rank << RANK_SHIFT if storage.space == "shared" else 0
                template[slot] = splat(window + self._addresses[storage] + offset, symbols.bits[slot])
            self._templates[rank] = template
        warp.registers = self._templates[rank].copy()
        specials = special_values(warp)
        for slot, name in symbols.specials.items():
            value = np.asarray(specials[name])
            bits = symbols.bits[slot]
            warp.registers[slot] = value.astype(STORAGE[bits]) if value.ndim else splat(int(value), bits)
        for slot in self.program.unwritten:
            warp.twins[slot] = Twin(splat(0, symbols.bits[slot]), f"the register {symbols.register_names[slot]}")

    def _check_shape(self, directives: dict[str, tuple[int, ...]]) -> None:
        most = min(_MAX_THREADS, math.prod(directives.get("maxntid") or (_MAX_THREADS,)))
        if self.threads > most:
            raise SimulationError("launch", f"block = {self.block} has {self.threads} threads; at most {most} fit")
        for name, given, directive in (
            ("block", self.block, "reqntid"),
            ("cluster", self.cluster, "reqnctapercluster"),
        ):
            if directive in directives and (*directives[directive], 1, 1)[:3] != given:
                message = f"{name} = {given}, but the kernel's .{directive} requires {directives[directive]}"
                raise SimulationError("launch", message)
        ctas = math.prod(self.cluster)
        most = min(_MAX_CLUSTER, *directives.get("maxclusterrank") or (_MAX_CLUSTER,))
        if ctas > (most := most if self.target.has(Feature.CLUSTERS) else 1):
            message = f"cluster = {self.cluster} has {ctas} CTAs, but this kernel on {self.target.name} allows {most}"
            raise SimulationError("launch", message)
        if any(size % part for size, part in zip(self.grid, self.cluster, strict=True)):
            raise SimulationError("launch", f"grid = {self.grid} must be a multiple of cluster = {self.cluster}")
        if 2 in self.program.symbols.cta_groups and ctas % 2:
            message = f"the kernel uses .cta_group::2, so cluster = {self.cluster} must have an even number of CTAs"
            raise SimulationError("launch", message)
        if (warps := math.prod(self.grid) * self.warps) > MAX_WARPS:
            message = (
                f"grid = {self.grid} has {warps} warps, and the simulator takes {MAX_WARPS}: use a smaller problem"
            )
            raise SimulationError("limit", message)

    def _storages(self, *spaces: str) -> list[Storage]:
        used = (storage for storage, _ in self.program.symbols.addresses.values())
        return [storage for storage in dict.fromkeys(used) if storage.space in spaces]

    def _place(self, space: str, start: int, alignment: int) -> int:
        for storage in self._storages(space):
            if storage.variable.size:
                start = round_up(start, storage.variable.alignment)
            self._addresses[storage] = start
            start += storage.variable.size
        return round_up(start, alignment)

    def _place_shared(self) -> int:
        dynamic = [storage for storage in self._storages("shared") if not storage.variable.size]
        alignment = max([1, *(max(16, storage.variable.alignment) for storage in dynamic)])
        start = self._place("shared", self.target.shared_start, alignment)
        self._addresses.update(dict.fromkeys(dynamic, start))
        total, limit = start + self.shared_bytes - self.target.shared_start, self.target.architecture.shared_bytes
        if total > limit:
            message = f"the kernel needs {total} bytes of shared memory, but a CTA on {self.target.name} has {limit}"
            raise SimulationError("launch", message)
        return start + self.shared_bytes

    def _place_global(self, args: Sequence[Argument], buffers: Sequence[Array]) -> list[tuple[str, Array]]:
        entry = self.program.entry
        if not isinstance(args, list | tuple) or len(args) != len(entry.parameters):
            given = len(args) if isinstance(args, list | tuple) else f"one {type(args).__name__}, not in a list"
            wanted = ", ".join(f"{p.size} bytes" if p.is_array else p.type for p in entry.parameters)
            raise SimulationError(
                "launch", f"{entry.name} takes {len(entry.parameters)} arguments ({wanted}), but got {given}"
            )
        arrays = [(f"buffers[{index}]", buffer) for index, buffer in enumerate(buffers)]
        contents = {}
        for position, (parameter, value) in enumerate(zip(entry.parameters, args, strict=True)):
            contents[parameter] = pack_argument(position, value, parameter)
            if (array := array_behind(value)) is not None:
                arrays.append((f"argument {position}", array))
        # Parameters and constants have small addresses of their own, within one read-only bank.
        bank = aligned_bytes(self._place("const", self._place("param", 0, 16), 16), _BANK_ALIGNMENT)
        self.bank = bank.ctypes.data
        for storage in self._storages("param", "const", "global"):
            variable = storage.variable
            if storage.space == "global":
                array = aligned_bytes(variable.size, max(variable.alignment, 16))
                arrays.append((variable.name, array))
                self._addresses[storage] = array.ctypes.data
            else:
                array = bank[self._addresses[storage] :]
            data = contents.get(variable) or _initial_bytes(variable)
            array[: len(data)] = np.frombuffer(data, np.uint8)
        bank.flags.writeable = False
        arrays.append(("the parameters and constants", bank))
        return arrays


def aligned_bytes(size: int, alignment: int) -> Array:
    room = np.zeros(size + alignment, np.uint8)
    start = -room.ctypes.data % alignment
    return room[start : start + size]


def _initial_bytes(variable: Variable) -> bytes:
    size, data = max(1, TYPE_BITS[variable.type] // 8), b""
    for item in variable.initial:
        if not isinstance(item, Number):
            raise SimulationError("unsupported", f"{variable.name} is initialised with an address")
        data += (constant_bits(item, variable.type) % (1 << 8 * size)).to_bytes(size, "little")
    return data


def as_dim3(name: str, value: Any, limits: tuple[int, ...] = (2**31 - 1, 65535, 65535)) -> Dim3:
    try:
        sizes = [operator.index(size) for size in (value if isinstance(value, Sequence) else (value,))]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=False)):
        raise SimulationError("launch", f"{name} = {value!r} must be one to three positive integers, up to {limits}")
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z
