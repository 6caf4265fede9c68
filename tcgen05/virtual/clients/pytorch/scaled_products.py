"""cuBLAS's FP8, MXFP8 and NVFP4 products, which programs use as references, on CPU tensors."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.nn.functional import ScalingType, SwizzleType

from descriptors import ScaleLayout
from descriptors.integers import ceil_div

_FP4_VALUES = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
_BLOCK_LENGTHS = {ScalingType.BlockWise1x16.value: 16, ScalingType.BlockWise1x32.value: 32}


def scaled_mm(
    self: torch.Tensor,
    mat2: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    scale_result: torch.Tensor | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """`torch._scaled_mm`, which tells the kind of scaling from the scales' types and shapes."""

    def scaled(rows: torch.Tensor, scales: torch.Tensor, is_b: bool) -> torch.Tensor:
        if scales.dtype != torch.float32:
            return _blocks_scaled(rows, _unswizzled(scales, rows, 16 if scales.dtype == torch.float8_e4m3fn else 32))
        return rows * scales.item() if scales.numel() == 1 else _tiles_scaled(rows, scales.T if is_b else scales)

    a, b = scaled(_values(self), scale_a, is_b=False), scaled(_values(mat2.T), scale_b, is_b=True)
    return _finished(a @ b.T, bias, out_dtype or self.dtype, out)


def scaled_mm_v2(
    self: torch.Tensor,
    mat2: torch.Tensor,
    bias: torch.Tensor | None,
    out_dtype: Any,
    out: torch.Tensor | None = None,
    **scaling: Any,
) -> torch.Tensor:
    """`torch.nn.functional.scaled_mm`, which is told the kinds. An operand may have several, as NVFP4 does."""

    def scaled(rows: torch.Tensor, side: str) -> torch.Tensor:
        swizzles: Sequence[int] = scaling[f"swizzle_{side}"]
        for scales, recipe in zip(scaling[f"scale_{side}"], scaling[f"recipe_{side}"], strict=True):
            if recipe in _BLOCK_LENGTHS and SwizzleType.SWIZZLE_32_4_4.value in swizzles:
                rows = _blocks_scaled(rows, _unswizzled(scales, rows, _BLOCK_LENGTHS[recipe]))
            elif recipe == ScalingType.BlockWise128x128.value:  # K comes first, and is padded
                rows = _tiles_scaled(rows, scales[: ceil_div(rows.shape[1], 128)].T)
            elif recipe == ScalingType.BlockWise1x128.value:
                rows = _tiles_scaled(rows, scales)
            else:
                rows = _blocks_scaled(rows, scales.float().reshape(min(len(rows), scales.numel()), -1))
        return rows

    return _finished(scaled(_values(self), "a") @ scaled(_values(mat2.T), "b").T, bias, out_dtype or self.dtype, out)


def _values(rows: torch.Tensor) -> torch.Tensor:
    if rows.dtype != torch.float4_e2m1fn_x2:
        return rows.float()
    pairs = rows.view(torch.uint8).numpy()
    return torch.from_numpy(_FP4_VALUES[np.stack([pairs & 15, pairs >> 4], -1)]).flatten(1)


def _unswizzled(scales: torch.Tensor, rows: torch.Tensor, block_length: int) -> torch.Tensor:
    layout = ScaleLayout(len(rows), ceil_div(rows.shape[1], block_length))
    if scales.numel() != layout.nbytes:
        raise ValueError(f"Invalid scaling configuration: {layout.nbytes} scales are needed, not {scales.numel()}")
    codes = layout.from_blocked(scales.reshape(-1).view(torch.uint8).numpy())
    return torch.from_numpy(codes).view(scales.dtype).float()


def _blocks_scaled(rows: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """Each row is cut into as many equal blocks as it has scales."""
    return (rows.unflatten(1, (scales.shape[1], -1)) * scales[..., None]).flatten(1)


def _tiles_scaled(rows: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """Along each axis, a scale covers one element, 128 or all."""
    for axis, (size, count) in enumerate(zip(rows.shape, scales.shape, strict=True)):
        if count not in (1, size, ceil_div(size, 128)):
            raise ValueError(f"Invalid scaling configuration: {count} scales do not fit an axis of {size} elements")
        if count not in (1, size):
            scales = scales.repeat_interleave(128, axis).narrow(axis, 0, size)
    return rows * scales


def _finished(product: torch.Tensor, bias: torch.Tensor | None, dtype: Any, out: torch.Tensor | None) -> torch.Tensor:
    product = product if bias is None else product + bias.float()
    if dtype.itemsize == 1:  # cuBLAS saturates
        product = product.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return product.to(dtype) if out is None else out.resize_(product.shape).copy_(product)
