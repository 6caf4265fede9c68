"""CUDA tensors in the virtual GPU's memory."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tcgen05.virtual.clients.pytorch import internals
from tcgen05.virtual.device.errors import CudaError
from tcgen05.virtual.device.gpu import the_gpu
from tcgen05.virtual.device.memory import Block


def allocate(nbytes: int) -> torch.Tensor:
    """Unwritten bytes. Each tensor has an allocation of its own, so that a kernel which overruns it is caught."""
    if not nbytes:
        return internals.cuda_bytes(np.empty(1, np.uint8)[:0])
    gpu = the_gpu()
    try:
        with gpu.lock:
            gpu.ensure_context()
            block = gpu.memory.allocate(nbytes)
            capture = gpu.stream(internals.current_stream()).capture
    except CudaError as error:
        raise torch.OutOfMemoryError(f"CUDA out of memory: {error.reason}") from None
    owner = block.data.view()
    weakref.finalize(owner, _free, block).atexit = False
    if capture:
        capture.graph.owners.append(owner)  # the graph's kernels hold only its address
    return internals.cuda_bytes(owner)


def _free(block: Block) -> None:
    with the_gpu().lock:
        the_gpu().memory.free(block)


def _bytes_spanned(size: Sequence[int], stride: Sequence[int], offset: int, dtype: Any) -> int:
    last = offset + sum((length - 1) * step for length, step in zip(size, stride, strict=True))
    return 0 if 0 in size else (last + 1) * dtype.itemsize


def empty_like(model: torch.Tensor) -> torch.Tensor:
    """`model` may be on any device, "meta" included."""
    layout = (model.shape, model.stride(), 0)
    return internals.strided(allocate(_bytes_spanned(*layout, model.dtype)), model.dtype, *layout)


def to_device(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        raise NotImplementedError(f"the virtual GPU lacks tensors of layout {tensor.layout}: keep them on the CPU")
    result = empty_like(tensor)
    if nbytes := result.untyped_storage().nbytes():
        ctypes.memmove(result.data_ptr(), tensor.data_ptr(), nbytes)
        if block := the_gpu().memory.find(result.data_ptr()):
            block.mark_written(block.address, nbytes)
    internals.copy_lazy_bits(tensor, result)
    return result


def restride(tensor: torch.Tensor, size: Sequence[int], stride: Sequence[int]) -> torch.Tensor:
    """Change a tensor's shape in place, moving it to a larger allocation if it needs one."""
    storage, offset = tensor.untyped_storage(), tensor.storage_offset()
    if (needed := _bytes_spanned(size, stride, offset, tensor.dtype)) > storage.nbytes():
        old, storage = storage, allocate(needed).untyped_storage()
        if old.nbytes():
            the_gpu().memory.copy(storage.data_ptr(), old.data_ptr(), old.nbytes())
    place = torch.ops.aten.set_.source_Storage_storage_offset
    return internals.with_cpu_kernel(place, tensor, storage, offset, size, stride)


def mark_written(tensor: torch.Tensor) -> None:
    block = the_gpu().memory.find(tensor.data_ptr()) if tensor.numel() else None
    if block is None or block.written is None:
        return
    if tensor.is_contiguous():
        return block.mark_written(tensor.data_ptr(), tensor.nbytes)
    strides = [step * tensor.itemsize for step in tensor.stride()]
    flags = block.written[tensor.data_ptr() - block.address :]
    np.lib.stride_tricks.as_strided(flags, (*tensor.shape, tensor.itemsize), (*strides, 1))[...] = True
