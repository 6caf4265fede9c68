"""A block-scaled array: packed elements, their scales, and the order that those are in."""

import math
import numbers
import sys
from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

import numpy as np

from descriptors import element_type
from gemm.errors import GemmError
from gemm.problem.checks import MAX_EXTENT
from gemm.problem.formats import FORMATS, Format, format_named
from gemm.problem.scales import Layout, Scaled, byte_stacks, scale_layout
from gemm.problem.torch_state import refuse_gradients
from gemm.problem.views import Array
from gemm.scaled import rounding
from gemm.scaled.transfers import read_back, upload
from tcgen05.runtime.arrays import dense_strides, view
from tcgen05.runtime.libraries import library_of


@dataclass(frozen=True, eq=False)
class ScaledTensor:
    """Stands for `tensor_scale * scale * element`, where each block along the last axis has its own scale.

    `quantize` makes one. To wrap what is quantised already, pass arrays of any one library, which are not copied:
    `data` is (..., rows, bytes), with elements packed from the lowest bit up. Scales take a byte each, and their
    `layout` is "row_major", (..., rows, blocks), or "blocked": the 128 x 4 order of cuBLAS and PyTorch, either flat
    or with the axes of `ScaleLayout.blocked_shape`. What the padding of blocked scales holds does not matter.
    """

    data: Any
    scales: Any
    format: str
    _: KW_ONLY
    layout: Layout
    tensor_scale: float = 1.0
    k: int | None = None
    """The length of the last axis, where that ends within the last block. The rest of that block must be zeros."""

    def __post_init__(self) -> None:
        form = format_named(self.format)
        if self.layout not in get_args(Layout):
            raise GemmError(f"layout is {self.layout!r}, which is unknown: use one of {get_args(Layout)}")
        if not isinstance(self.tensor_scale, numbers.Real):
            raise GemmError(f"tensor_scale is {self.tensor_scale!r}, but it must be a number on the host: pass a float")
        library_of({"data": self.data, "scales": self.scales}, GemmError)
        _check_type("data", self.data, form.element, self.format)
        _check_type("scales", self.scales, form.scale, self.format)
        self._check_shapes(form)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.data.shape[:-1], self.stored_k if self.k is None else self.k

    @property
    def stored_k(self) -> int:
        """The elements that a row of `data` holds: whole blocks."""
        return self.data.shape[-1] * 8 // FORMATS[self.format].bits

    def dequantize(self) -> Any:
        """The values in float32, as an array of the same kind. They are worked out on the host, so this waits."""
        library = library_of({"data": self.data}, GemmError)
        refuse_gradients("dequantize", {"data": self.data, "scales": self.scales})
        stream = library.current_stream()
        with library.working_on(stream, [self.data, self.scales]):
            stored = library.view(untyped(self.data)), library.view(untyped(self.scales))
            data, scales = (read_back(x, stream) for x in byte_stacks(*stored, Scaled(self.format, self.layout)))
            target = library.view(made := library.empty(self.shape, np.dtype(np.float32)))
            values = target if isinstance(target, np.ndarray) else np.empty(self.shape, np.float32)
            stack = values.reshape(*data.shape[:2], self.shape[-1])
            rounding.dequantize_into(stack, data, scales, FORMATS[self.format], float(self.tensor_scale))
            if not isinstance(target, np.ndarray):
                upload(target, values, stream)
        return library.result(made)

    def _check_shapes(self, form: Format) -> None:
        shape, given, block_bytes = tuple(self.data.shape), tuple(self.scales.shape), form.block * form.bits // 8
        if not shape or shape[-1] % block_bytes or max(*shape, self.stored_k) > MAX_EXTENT:
            raise GemmError(
                f"data has shape {shape}, but a row of {self.format} is whole blocks of {block_bytes} bytes, and an "
                f"axis is at most {MAX_EXTENT} long: pad the rows with zeros, or split it"
            )
        if self.k is not None and not (
            isinstance(self.k, numbers.Integral) and max(self.stored_k - form.block, -1) < self.k <= self.stored_k
        ):
            raise GemmError(f"k is {self.k!r}, but it must end in the last block of {self.stored_k}: leave it out")
        layout = scale_layout(shape, self.format)
        row_major = *shape[:-1], layout.columns
        blocked = [(*shape[:-2], *layout.blocked_shape), (*shape[:-2], layout.nbytes)]
        blocked.append((math.prod(blocked[0]),))
        if given not in (blocked if self.layout == "blocked" else [row_major]):
            raise GemmError(
                f"scales has shape {given} and layout is {self.layout!r}, but for data of {shape} row-major scales "
                f"have {row_major}, and blocked ones {blocked[0]} or that flattened: check which order these are in"
            )
        if self.layout == "blocked" and not _is_dense(view(untyped(self.scales), GemmError)):
            raise GemmError("scales is a strided view, but blocked scales are one run of bytes: pass a contiguous copy")


def _check_type(name: str, array: Any, dtype: str, format_name: str) -> None:
    """Bytes, or the library's own type for such bytes."""
    element, given = element_type(dtype), str(array.dtype).rpartition(".")[2]
    legal = ["uint8", *{8: [element.numpy_name], 4: [f"{element.numpy_name}_x2"], 6: []}[element.bits]]
    if given not in legal:
        remedy = "pack the elements into bytes" if given == element.numpy_name else "check the format, or view it so"
        raise GemmError(f"{name} is {given}, but for {format_name} it must be {' or '.join(legal)}: {remedy}")


def untyped(array: Any) -> Any:
    """NumPy has no name for some of torch's one-byte types."""
    torch = sys.modules.get("torch")
    return array.view(torch.uint8) if torch and isinstance(array, torch.Tensor) else array


def _is_dense(array: Array) -> bool:
    axes = zip(array.shape, array.strides, dense_strides(array.shape, array.dtype), strict=True)
    return 0 in array.shape or all(extent == 1 or stride == dense for extent, stride, dense in axes)
