"""What is asked of the compiler, and the compiled kernel, as plain data."""

import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tcgen05.runtime.errors import CompileError, LaunchError

Dims = tuple[int, int, int]


def as_dims(name: str, value: int | tuple[int, ...]) -> Dims:
    """Pad a count, or up to three, to (x, y, z)."""
    counts = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(counts) <= 3 or not all(hasattr(count, "__index__") and count > 0 for count in counts):
        raise LaunchError(f"{name} is {value!r}, but it takes one to three positive integers: give x, or (x, y, z)")
    x, y, z = (*map(int, counts), 1, 1)[:3]
    return x, y, z


@dataclass(frozen=True)
class Order:
    """A kernel to compile."""

    name: str
    constants: tuple[Any, ...]
    arch: str
    block: Dims
    shared_bytes: int
    blocks_per_sm: int


@dataclass(frozen=True)
class Parameter:
    """One kernel parameter.

    `kind` is "tensor_map", "pointer", a NumPy scalar type's name, or "bytes" where only the size is known.
    """

    name: str
    kind: str
    nbytes: int


@dataclass(frozen=True)
class Kernel:
    """Everything that either executor needs to run a kernel."""

    name: str
    arch: str
    entry: str = field(repr=False)
    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)  # empty where the driver is to assemble the PTX
    parameters: tuple[Parameter, ...] = field(repr=False)
    block: Dims
    shared_bytes: int = 0
    key: str = field(default="", repr=False)  # what was asked of `compile`, by which a bundle finds it
    source: str = field(default="", repr=False)  # a digest of the code that it was compiled from

    @classmethod
    def from_ptx(
        cls, ptx: str, *, block: int | tuple[int, ...], shared_bytes: int = 0, entry: str | None = None
    ) -> "Kernel":
        """Wrap PTX from any compiler. `entry` is needed only if it holds several kernels."""
        code = re.sub(r"//[^\n]*", "", ptx)
        entries = dict(re.findall(r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?", code))
        target = re.search(r"\.target\s+(sm_\w+)", code)
        if entry is None and len(entries) == 1:
            (entry,) = entries
        if target is None or entry is None or entry not in entries:
            raise CompileError(
                f"entry is {entry!r} and the PTX defines {sorted(entries) or 'no kernel'}: "
                "pass a whole module with its .target line, and name one of its entries"
            )
        parameters = tuple(_parse_parameter(text) for text in entries[entry].split(",") if text.strip())
        return cls(entry, target[1], entry, ptx, b"", parameters, as_dims("block", block), shared_bytes)

    def sass(self) -> str:
        """The machine code as text. Needs the `nvidia-cuda-nvdisasm` package."""
        from cuda.pathfinder import find_nvidia_binary_utility

        nvdisasm = find_nvidia_binary_utility("nvdisasm")
        if nvdisasm is None:
            raise CompileError("nvdisasm was not found, and SASS needs it: pip install nvidia-cuda-nvdisasm")
        if not self.cubin:
            raise CompileError(
                f"{self.name} holds only PTX, and SASS needs a cubin: make it with runtime.compile, "
                "and for sm_110 install 'nvidia-cutlass-dsl[cu13]'"
            )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.cubin")
            path.write_bytes(self.cubin)
            return subprocess.run([nvdisasm, "-c", path], capture_output=True, text=True, check=True).stdout


def _parse_parameter(text: str) -> Parameter:
    match = re.search(r"\.[bsuf](\d+)\b.*?([\w$]+)\s*(?:\[(\d+)\])?\s*$", text, re.DOTALL)
    if match is None:
        raise CompileError(f"cannot read the parameter {text.strip()!r}: write it as '.param .TYPE NAME'")
    return Parameter(match[2], "bytes", int(match[1]) // 8 * int(match[3] or 1))
