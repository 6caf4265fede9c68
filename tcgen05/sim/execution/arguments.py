"""Kernel arguments to the bytes of the parameters."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from descriptors import Im2colMap, TensorMap
from descriptors.arrays import check_plain
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import Array
from tcgen05.sim.ptx.syntax import Function, Variable
from tcgen05.sim.state.global_memory import Allocation

Argument = Array | np.generic | TensorMap | Im2colMap | bytes | int | float | None


def pack_arguments(entry: Function, args: Sequence[Argument]) -> dict[Variable, bytes]:
    if not isinstance(args, list | tuple) or len(args) != len(entry.parameters):
        given = len(args) if isinstance(args, list | tuple) else f"one {type(args).__name__}, not in a list"
        wanted = ", ".join(f"{p.size} bytes" if p.is_array else p.type for p in entry.parameters)
        raise SimulationError(
            "launch", f"{entry.name} takes {len(entry.parameters)} arguments ({wanted}), but got {given}"
        )
    return {parameter: _pack(n, args[n], parameter) for n, parameter in enumerate(entry.parameters)}


def _pack(position: int, value: Any, parameter: Variable) -> bytes:
    def refuse(problem: str) -> SimulationError:
        declared = f"{parameter.size} bytes" if parameter.is_array else f"a .{parameter.type}"
        return SimulationError("launch", f"argument {position} ({parameter.name}, {declared}) {problem}")

    check_plain(f"argument {position}", array_behind(value), partial(SimulationError, "launch"))
    is_float = parameter.type.startswith("f")
    if value is None or isinstance(value, np.ndarray):
        if parameter.size != 8 or is_float:
            raise refuse(f"is not a pointer, but got {'None' if value is None else 'an array'}")
        return (0 if value is None else value.ctypes.data).to_bytes(8, "little")

    if isinstance(value, TensorMap | Im2colMap):
        if (array := _mapped(value)) is not None and not isinstance(array, np.ndarray):
            raise refuse(f"is a tensor map of a {type(array).__name__}: map a NumPy array")
        data = value.pack()
    elif isinstance(value, np.generic):
        if (is_float and value.dtype.kind in "iub") or (parameter.type[0] == "s" and value.dtype.kind == "f"):
            raise refuse(f"got a {value.dtype}")
        data = value.tobytes()
    elif isinstance(value, bytes | bytearray):
        data = bytes(value)
    elif isinstance(value, int | float) and not parameter.is_array:
        if is_float or (isinstance(value, float) and parameter.type in ("b32", "b64")):
            return np.array(value, f"f{parameter.size}").tobytes()
        bits = 8 * parameter.size
        if isinstance(value, float) or not -(1 << bits - 1) <= value < 1 << bits:
            raise refuse(f"cannot hold {value!r}")
        return (value % (1 << bits)).to_bytes(parameter.size, "little")
    else:
        raise refuse(f"got a {type(value).__name__}: pass a NumPy array or scalar, a TensorMap, bytes or None")
    if len(data) != parameter.size:
        raise refuse(f"got a {type(value).__name__} of {len(data)} bytes")
    return data


def array_behind(value: Any) -> Array | None:
    """The memory that an argument points to."""
    array = _mapped(value) if isinstance(value, TensorMap | Im2colMap) else value
    return array if isinstance(array, np.ndarray) else None


def _mapped(value: TensorMap | Im2colMap) -> Any:
    return (value.tensor if isinstance(value, Im2colMap) else value).array


def check_buffers(name: str, buffers: Sequence[Array | Allocation]) -> None:
    if not isinstance(buffers, list | tuple):
        raise SimulationError("launch", f"{name} must be a list of NumPy arrays")
    for index, buffer in enumerate(buffers):
        data, written = buffer[1:] if isinstance(buffer, Allocation) and name == "buffers" else (buffer, None)
        if not isinstance(data, np.ndarray):
            raise SimulationError("launch", f"{name}[{index}] must be a NumPy array, not a {type(data).__name__}")
        check_plain(f"{name}[{index}]", data, partial(SimulationError, "launch"))
        if written is not None and not (written.dtype == bool and written.shape == (data.nbytes,) and data.flags.forc):
            raise SimulationError(
                "launch", f"{name}[{index}].written must have a bool for each byte of contiguous data"
            )
