"""An array with scales: packed elements, their scales, and the order that those are in."""

import math
import numbers
import sys
from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

import numpy as np

from descriptors import element_type
from descriptors.integers import round_up
from gemm.errors import GemmError
from gemm.problem.checks import MAX_EXTENT, RESULT_TYPES
from gemm.problem.formats import FORMATS, FP8_FORMATS, Format, Fp8Format, format_named
from gemm.problem.scales import Layout, Scaled, byte_stacks, scale_grid, scale_layout
from gemm.problem.torch_state import is_traced, refuse_gradients
from gemm.problem.views import Array, as_bytes, merged
from gemm.scaled import fp8, rounding
from gemm.scaled.transfers import read_back, upload
from tcgen05.runtime.arrays import dense_strides, view
from tcgen05.runtime.libraries import Library, library_of

_SCALE_TYPES = tuple(dtype.name for dtype in RESULT_TYPES)


@dataclass(frozen=True, eq=False)
class ScaledTensor:
    """Stands for `tensor_scale * scale * element`, where each block of elements has its own scale.

    `quantize` makes one. To wrap what is quantised already, pass arrays of any one library, which are not copied.

    In the fp8 formats, `data` is (..., rows, K) of float8_e4m3fn, float8_e5m2 or bytes. `scales` are floats, with any
    strides: (..., blocks down, blocks along K), where axes of extent 1 may be added or left out.

    In the others, `data` is (..., rows, bytes), packed from the lowest bit up. Scales take a byte each, and their
    `layout` is "row_major", (..., rows, blocks), or "blocked": the 128 x 4 order of cuBLAS and PyTorch, either flat
    or with the axes of `ScaleLayout.blocked_shape`. What the padding of blocked scales holds does not matter.
    """

    data: Any
    scales: Any
    format: str
    _: KW_ONLY
    layout: Layout | None = None
    tensor_scale: float = 1.0
    k: int | None = None
    """The length of the last axis, where that ends within the last block. The rest of that block must be zeros."""

    def __post_init__(self) -> None:
        form = format_named(self.format)
        if not isinstance(self.tensor_scale, numbers.Real):
            raise GemmError(f"tensor_scale is {self.tensor_scale!r}, but it must be a number on the host: pass a float")
        if not is_traced(self.data):  # the operator checks the real tensors
            library_of({"data": self.data, "scales": self.scales}, GemmError)
        if isinstance(form, Fp8Format):
            self._check_fp8(form)
        else:
            self._check_blocks(form)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values that it stands for, not of their packed bytes."""
        return *self.data.shape[:-1], self.stored_k if self.k is None else self.k

    @property
    def stored_k(self) -> int:
        """The elements that a row of `data` holds: whole blocks."""
        return self.data.shape[-1] * 8 // format_named(self.format).bits

    def dequantize(self) -> Any:
        """The values in float32, as an array of the same kind. They are worked out on the host, so this waits."""
        library = library_of({"data": self.data}, GemmError)
        refuse_gradients("dequantize", {"data": self.data, "scales": self.scales})
        stream = library.current_stream()
        with library.working_on(stream, [self.data, self.scales]):
            data, scales = (read_back(x, stream) for x in self._stacks(library))
            target = library.view(made := library.empty(self.shape, np.dtype(np.float32)))
            values = target if isinstance(target, np.ndarray) else np.empty(self.shape, np.float32)
            stack = values.reshape(*data.shape[:2], self.shape[-1])
            fill: Any = rounding.dequantize_into if self.format in FORMATS else fp8.dequantize_into
            fill(stack, data, scales, format_named(self.format), float(self.tensor_scale))
            if not isinstance(target, np.ndarray):
                upload(target, values, stream)
        return library.result(made)

    def _stacks(self, library: Library) -> tuple[Array, Array]:
        data = library.view(untyped(self.data))
        if self.format in FORMATS:
            return byte_stacks(data, library.view(untyped(self.scales)), Scaled(self.format, self.layout))
        grid = scale_grid(library.view(self.scales), data.shape, FP8_FORMATS[self.format])
        return merged("data", as_bytes(data)), merged("scales", grid)

    def _check_fp8(self, form: Fp8Format) -> None:
        if _type_name(self.data) == "float8_e5m2" and form.element == "e4m3":
            object.__setattr__(self, "format", f"{self.format}_e5m2")
        _check_type("data", self.data, FP8_FORMATS[self.format].element, self.format)
        if (dtype := _type_name(self.scales)) not in _SCALE_TYPES:
            raise GemmError(f"scales is {dtype}, but for {self.format} it must be one of {_SCALE_TYPES}: convert it")
        shape, given = tuple(self.data.shape), tuple(self.scales.shape)
        if not shape or any(extent > MAX_EXTENT for extent in shape):
            raise GemmError(f"data has shape {shape}, but it has axes, of at most {MAX_EXTENT}: reshape or split it")
        if self.layout not in (None, "row_major") or self.k not in (None, shape[-1]):
            raise GemmError(f"layout is {self.layout!r} and k is {self.k!r}, but fp8 needs neither: leave them out")
        blocks = form.blocks(shape)
        legal = [blocks] if form.rows else [blocks, ()]
        if form.scale_rows > 1:  # cuBLAS has them padded along K
            legal.append((*blocks[:-1], round_up(blocks[-1], 4)))
        if not any(_long_axes(given) == _long_axes(one) for one in legal):
            swapped = _long_axes(given) == _long_axes((*blocks[:-2], blocks[-1], blocks[-2]))
            remedy = "pass scales.mT" if swapped else "check the format, and that data has K last"
            raise GemmError(f"scales has shape {given}, but {self.format} data of {shape} has {blocks}: {remedy}")

    def _check_blocks(self, form: Format) -> None:
        if self.layout is None:
            raise TypeError(f"{self.format} scales come in two orders: pass layout='blocked' or layout='row_major'")
        if self.layout not in get_args(Layout):
            raise GemmError(f"layout is {self.layout!r}, which is unknown: use one of {get_args(Layout)}")
        _check_type("data", self.data, form.element, self.format)
        _check_type("scales", self.scales, form.scale, self.format)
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
        if self.layout == "blocked" and not (is_traced(self.data) or _is_dense(view(untyped(self.scales), GemmError))):
            raise GemmError("scales is a strided view, but blocked scales are one run of bytes: pass a contiguous copy")


def _check_type(name: str, array: Any, dtype: str, format_name: str) -> None:
    """Bytes, or the library's own type for such bytes."""
    element, given = element_type(dtype), _type_name(array)
    legal = ["uint8", *{8: [element.numpy_name], 4: [f"{element.numpy_name}_x2"], 6: []}[element.bits]]
    if given not in legal:
        remedy = "pack the elements into bytes" if given == element.numpy_name else "check the format, or view it so"
        raise GemmError(f"{name} is {given}, but for {format_name} it must be {' or '.join(legal)}: {remedy}")


def _type_name(array: Any) -> str:
    return str(array.dtype).rpartition(".")[2]


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent != 1]


def untyped(array: Any) -> Any:
    """NumPy has no name for some of torch's one-byte types."""
    torch = sys.modules.get("torch")
    return array.view(torch.uint8) if torch and isinstance(array, torch.Tensor) else array


def _is_dense(array: Array) -> bool:
    axes = zip(array.shape, array.strides, dense_strides(array.shape, array.dtype), strict=True)
    return 0 in array.shape or all(extent == 1 or stride == dense for extent, stride, dense in axes)
