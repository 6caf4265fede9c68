"""Run a kernel that Triton or Gluon compiled. Triton itself is never imported."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from descriptors import DescriptorError, TensorMap, element_type
from descriptors.tensor_map_bits import SWIZZLE_CODES, TMA_TYPES
from tcgen05.sim.api import run
from tcgen05.sim.execution.launching import Dims, as_dim3
from tcgen05.sim.execution.variables import aligned_bytes
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.instructions.tma.tensor_maps import ELEMENT_TYPES
from tcgen05.sim.lanes import WARP_SIZE, Array
from tcgen05.sim.report import Report

_SCALARS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "f32": "f32", "fp64": "f64"}


def run_triton(kernel: Any, args: Sequence[Any], *, grid: Dims, **options: Any) -> Report:
    """Run the result of `triton.compile` on NumPy arrays, as Triton's launcher would.

    `args` has one value for each parameter that is not a constexpr. A tensor descriptor is given as its array.
    `options` are those of `run`.
    """
    try:
        ptx, metadata, signature = kernel.asm["ptx"], kernel.metadata, kernel.src.signature
    except (AttributeError, KeyError, TypeError):
        raise SimulationError(
            "launch", f"expected the result of triton.compile, not a {type(kernel).__name__}"
        ) from None
    parameters = {name: type_ for name, type_ in signature.items() if type_ != "constexpr"}
    if len(args) != len(parameters):
        message = f"{metadata.name} takes {len(parameters)} arguments ({', '.join(parameters)}), but got {len(args)}"
        raise SimulationError("launch", message)

    lowered: list[Any] = []
    descriptors = iter(metadata.tensordesc_meta or ())
    for (name, type_), value in zip(parameters.items(), args, strict=True):
        if str(type_).startswith("tensordesc"):
            lowered += _lower_descriptor(name, value, next(descriptors, None))
        elif type_ in _SCALARS and isinstance(value, int | float):
            lowered.append(element_type(_SCALARS[type_]).numpy.type(value))
        else:
            lowered.append(value)

    x, y, z = as_dim3("grid", grid)
    ctas = (x * metadata.num_ctas, y, z)
    for size in (getattr(metadata, f"{use}_scratch_size", 0) for use in ("global", "profile")):
        lowered.append(aligned_bytes(size * math.prod(ctas), 128) if size else None)
    block = metadata.num_warps * WARP_SIZE
    return run(ptx, lowered, grid=ctas, block=block, shared_bytes=metadata.shared, cluster=metadata.num_ctas, **options)


def _lower_descriptor(name: str, array: Array, layout: dict[str, Any] | None) -> list[Any]:
    if not isinstance(array, np.ndarray):
        raise SimulationError("launch", f"{name} is a tensor descriptor: pass its array, not a {type(array).__name__}")
    shape, strides = list(array.shape), [stride // array.itemsize for stride in array.strides]
    if layout is None:  # without TMA, Triton does the addressing itself
        return [array, *shape, *strides, False, False, *shape, *strides]
    dtype = ELEMENT_TYPES[layout["elem_type"]]
    swizzle = next(swizzle for swizzle, code in SWIZZLE_CODES.items() if code == layout["swizzle"])
    if TMA_TYPES[dtype].bits != TMA_TYPES[dtype].container_bits:
        array = _realigned(array)
    try:
        return [TensorMap.for_array(array, layout["block_size"], swizzle, dtype=dtype), *shape, *strides]
    except DescriptorError as error:
        raise SimulationError("descriptor", f"{name}: {error}") from None


def _realigned(array: Array) -> Array:
    """Padded 4-bit and 6-bit tensors start on 32 bytes. A GPU's allocator sees to that, and NumPy's only to 16."""
    owner = array.base if isinstance(array.base, np.ndarray) else array
    if array.ctypes.data % 32 == 0 or array.ctypes.data != owner.ctypes.data or not array.flags.c_contiguous:
        return array
    copy = aligned_bytes(array.nbytes, 32).view(array.dtype).reshape(array.shape)
    copy[...] = array
    copy.flags.writeable = False  # a store to the copy would be lost, so it is reported instead
    return copy
