"""One launch, checked once and then the same for both executors."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from descriptors import TensorMap, architecture
from descriptors.arrays import check_plain
from descriptors.tensor_map_bits import TENSOR_MAP_BYTES
from tcgen05.runtime.arrays import DeviceArray, address_of
from tcgen05.runtime.errors import LaunchError
from tcgen05.runtime.kernel import Kernel, Parameter, as_dims

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_CLUSTER = 8  # the size that every GPU with clusters can schedule


class Launch:
    """A kernel with its arguments and grid.

    An argument is a NumPy array or a device array for a pointer, a `TensorMap`, a number, or a tuple for a
    NamedTuple of parameters. None is a null pointer, or a map that the kernel will not use.
    `pdl` lets the kernel start before the previous one in the stream ends; it must then call
    `dependent_launch.wait_for_previous` before it touches global memory.
    """

    def __init__(
        self,
        kernel: Kernel,
        args: Sequence[Any],
        *,
        grid: int | tuple[int, ...] = 1,
        cluster: int | tuple[int, ...] | None = None,
        pdl: bool = False,
    ) -> None:
        args = [item for value in args for item in (value if isinstance(value, tuple) else [value])]
        if len(args) != len(kernel.parameters):
            names = ", ".join(parameter.name for parameter in kernel.parameters)
            raise LaunchError(f"got {len(args)} arguments, but {kernel.name} takes ({names}): pass one for each")
        self.kernel = kernel
        self.args = tuple(map(_argument, kernel.parameters, args))
        self.grid = as_dims("grid", grid)
        self.cluster = None if cluster in (None, 1, (1, 1, 1)) else as_dims("cluster", cluster or 0)
        self.pdl = pdl
        if any(map(operator.gt, self.grid, _MAX_GRID)):
            raise LaunchError(f"grid is {self.grid}, but at most {_MAX_GRID} CTAs launch: loop inside the kernel")
        if (self.cluster or pdl) and not architecture(kernel.arch).has_clusters:
            raise LaunchError(f"{kernel.arch} has neither clusters nor dependent launch: leave out cluster and pdl")
        if self.cluster and (math.prod(self.cluster) > _MAX_CLUSTER or any(map(operator.mod, self.grid, self.cluster))):
            raise LaunchError(
                f"cluster is {self.cluster} in a grid of {self.grid}, but a cluster has at most {_MAX_CLUSTER} CTAs "
                "and must divide the grid: change one of them"
            )

    def with_arrays(self, move: Callable[[Any], Any]) -> "Launch":
        """The same launch on `move(array)` in place of each array, those under tensor maps included."""

        def moved(value: Any) -> Any:
            if isinstance(value, TensorMap) and isinstance(value.array, np.ndarray | DeviceArray):
                array = move(value.array)
                return replace(value, address=value.address - address_of(value.array) + address_of(array), array=array)
            return move(value) if isinstance(value, np.ndarray | DeviceArray) else value

        return Launch(self.kernel, list(map(moved, self.args)), grid=self.grid, cluster=self.cluster, pdl=self.pdl)


def _argument(parameter: Parameter, value: Any) -> Any:
    """`value` as a TensorMap, a NumPy array, a DeviceArray, a NumPy scalar, bytes or None."""
    kind, untyped = parameter.kind, parameter.kind == "bytes"
    if kind == "tensor_map" and (value is None or (isinstance(value, bytes) and len(value) == TENSOR_MAP_BYTES)):
        return value or bytes(TENSOR_MAP_BYTES)
    if isinstance(value, TensorMap):
        if parameter.nbytes == TENSOR_MAP_BYTES:
            return value
    elif isinstance(value, np.generic | bytes) and untyped:
        if np.asarray(value).nbytes == parameter.nbytes:
            return value
    elif isinstance(value, int | float | np.generic):
        if kind not in ("bytes", "pointer", "tensor_map"):
            return _scalar(parameter, value)
    elif kind == "pointer" or (untyped and parameter.nbytes == 8):
        check_plain(repr(parameter.name), value, LaunchError)
        return value if value is None or isinstance(value, np.ndarray) else DeviceArray.of(value)
    wanted = {
        "tensor_map": "a TensorMap",
        "pointer": "an array or None",
        "bytes": f"{parameter.nbytes} bytes, so an array, a TensorMap or a NumPy scalar of that size",
    }.get(kind, f"a number that fits {kind}")
    raise LaunchError(f"{parameter.name!r} was given a {type(value).__name__}, but it takes {wanted}: pass that")


def _scalar(parameter: Parameter, value: Any) -> np.generic:
    dtype = np.dtype(parameter.kind)
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        if not isinstance(value, int | np.integer) or not limits.min <= int(value) <= limits.max:
            raise LaunchError(
                f"{parameter.name!r} was given {value!r}, but {dtype} holds integers from {limits.min} to "
                f"{limits.max}: pass one of those, or change the parameter's type"
            )
    return dtype.type(value)
