"""Kernel arguments to the bytes of the parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from descriptors import TensorMap
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import Array
from tcgen05.sim.ptx.syntax import Function, Variable

Argument = Array | np.generic | TensorMap | bytes | int | float | None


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

    if (array := array_behind(value)) is not None and (problem := why_not_memory(array)):
        raise refuse(problem)
    is_float = parameter.type.startswith("f")
    if value is None or isinstance(value, np.ndarray):
        if parameter.size != 8 or is_float:
            raise refuse(f"is not a pointer, but got {'None' if value is None else 'an array'}")
        return (0 if value is None else value.ctypes.data).to_bytes(8, "little")

    if isinstance(value, TensorMap):
        if value.array is not None and not isinstance(value.array, np.ndarray):
            raise refuse(f"is a tensor map of a {type(value.array).__name__}: map a NumPy array")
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
    array = value.array if isinstance(value, TensorMap) else value
    return array if isinstance(array, np.ndarray) else None


def why_not_memory(array: Array) -> str:
    """What keeps an array's bytes from being its values to a GPU, if anything does."""
    if array.dtype.hasobject:
        return "got an array of Python objects: give it a numeric dtype"
    if isinstance(array, np.ma.MaskedArray):
        return "got a masked array, whose mask a kernel cannot see: pass array.filled(value)"
    if not array.dtype.isnative:
        return "got a big-endian array, but a GPU is little-endian: pass array.astype(array.dtype.newbyteorder('<'))"
    return ""
