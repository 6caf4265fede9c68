"""Annotations for kernel parameters, from which `tcgen05.runtime.compile` learns what a launch must pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import cutlass
from cutlass import cute
from cutlass.experimental.cuda.tensor_map import TensorMap, TensorMapSwizzle, create_tensor_map_tiled_from_view

from descriptors import DescriptorError, Swizzle, TileLayout, element_type

TensorMapParameter: Any = cutlass.GridConstant[TensorMap]
"""A `descriptors.TensorMap`, passed by value as 128 bytes."""


_SWIZZLES = {
    Swizzle.NONE: TensorMapSwizzle.none,
    Swizzle.B32: TensorMapSwizzle.s32b,
    Swizzle.B64: TensorMapSwizzle.s64b,
    Swizzle.B128: TensorMapSwizzle.s128b,
    Swizzle.B128_ATOM32: TensorMapSwizzle.s128b_atom_32b,
}
FLOAT_TYPES = {
    "f32": cutlass.Float32,
    "tf32": cutlass.Float32,
    "f16": cutlass.Float16,
    "bf16": cutlass.BFloat16,
    "e4m3": cutlass.Float8E4M3FN,
    "e5m2": cutlass.Float8E5M2,
    "ue4m3": cutlass.Float8E4M3FN,
    "ue8m0": cutlass.Float8E8M0FNU,
}


def tensor_map_of(tile: TileLayout, tensor: Any) -> Any:
    """`TileLayout.tensor_map` for a CuTe tensor, in the `cute.jit` function that launches the kernel itself."""
    kind, axes = tensor.element_type, len(tensor.shape)
    agrees = kind.width == element_type(tile.dtype).bits and (not kind.is_float or kind is FLOAT_TYPES.get(tile.dtype))
    if not agrees or kind.width < 8:
        raise DescriptorError(
            f"the tensor holds {kind.__name__}, but the tile holds {tile.dtype}, and TMA converts nothing: "
            "make them the same type, of 8 bits or more"
        )
    if axes < 2 or not cute.is_static(tensor.stride[-1]) or tensor.stride[-1] != 1:
        raise DescriptorError(
            f"the tensor's strides are {tensor.stride}, but a tile needs two axes, the last known to be contiguous: "
            "reorder them, or pass leading_dim to mark_layout_dynamic"
        )
    box, order = (1,) * (axes - 2) + tile.box, tuple(reversed(range(axes)))
    return create_tensor_map_tiled_from_view(tensor, box, stride_order=order, swizzle=_SWIZZLES[tile.swizzle])


class _Global:
    def __init__(self, element: Any = None) -> None:
        self.element = element

    def __getitem__(self, element: Any) -> Any:
        return Annotated[cute.Pointer, _Global(element)]


Global: Any = _Global()
"""`Global[Float32]` is an array argument, seen as a `cute.Pointer` to its first element."""


@dataclass(frozen=True)
class When:
    """A parameter or field of `kind` that exists only where `holds(*constants)`. Elsewhere the kernel sees None.

    An option can thus bring parameters of its own, and leave those of the kernels already in bundles as they are.
    """

    holds: Callable[..., Any]
    kind: Any
