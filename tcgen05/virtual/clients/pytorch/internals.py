"""The virtual GPU's only use of torch's private interfaces. It is first imported while torch is half imported."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.metadata
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tcgen05.virtual.clients import capsules

_OLDEST_TORCH = (2, 11)
_DLPACK_CUDA, _DLPACK_DEVICE_OFFSET = 2, 8
_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"  # c10::impl::device_guard_impl_registry
_CUDA_HOOKS = "_ZN2at6detail12getCUDAHooksEv"  # at::detail::getCUDAHooks()
_HOOKS_TABLE_LENGTH, _DESTRUCTOR_SLOTS = 64, 2
_ExchangeTable = ctypes.c_void_p * 7  # DLPackExchangeAPI, which ends with `current_work_stream`

_kept: list[Any] = []  # what C++ now points to


class Parameter(NamedTuple):
    name: str
    is_tensor: bool
    is_written: bool


def is_cuda_build() -> bool:
    return torch._C._has_cuda


def complete_cpu_build(extension: Any) -> None:
    """Give the CPU build the functions and classes that `torch.cuda` is written on top of."""
    version = importlib.metadata.version("torch")
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_TORCH:
        raise ImportError(f"the virtual GPU needs torch 2.11 or later, not {version}: pip install --upgrade torch")
    if (Path(extension.__file__).parent / "lib" / "libtorch_cuda.so").exists():
        return
    from tcgen05.virtual.clients.pytorch import cpu_build

    vars(extension).update(cpu_build.missing_names(extension))


def enable_cuda_in_cpu_build() -> None:
    """Autograd asks C++ whether CUDA exists, and for a device guard. The CPU build has stubs that refuse."""
    libraries = Path(torch.__file__).parent / "lib"
    c10, aten = ctypes.CDLL(str(libraries / "libc10.so")), ctypes.CDLL(str(libraries / "libtorch_cpu.so"))
    hide_from_compiler(vars(torch._C).values())
    _register_guard(c10)
    _give_dlpack_the_current_stream()
    shim = ctypes.CDLL("libcuda.so.1")
    _override_hooks(
        aten,
        {
            **dict.fromkeys(("isBuilt", "isAvailable", "hasPrimaryContext", "deviceCount"), shim.tcgen05_one),
            "getDeviceFromPtr": shim.tcgen05_one,  # the bytes of cuda:0
            **dict.fromkeys(("init", "setCurrentDevice", "getCurrentDevice"), shim.tcgen05_zero),
            **dict.fromkeys(("exchangeDevice", "maybeExchangeDevice"), shim.tcgen05_zero),
            "getPinnedMemoryAllocator": c10["_ZN3c1015GetCPUAllocatorEv"],
            "getDefaultGenerator": aten["_ZN2at6detail22getDefaultCPUGeneratorEv"],
            "getNewGenerator": aten["_ZN2at6detail18createCPUGeneratorEm"],
        },
    )


def _register_guard(c10: ctypes.CDLL) -> None:
    """Python may define a guard only for the PrivateUse1 device, so we define one and move it to CUDA's place."""
    types = torch._C._autograd.DeviceType
    guard = type("Guard", (torch._C._acc.DeviceGuard,), {"type_": lambda self: types.CUDA})()
    torch._C._acc.register_python_privateuseone_device_guard(guard)
    guards = (ctypes.c_void_p * (int(types.PrivateUse1) + 1)).in_dll(c10, _GUARDS)
    guards[int(types.CUDA)], guards[int(types.PrivateUse1)] = guards[int(types.PrivateUse1)], None
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(guard))  # tensors use it until the process ends


def _give_dlpack_the_current_stream() -> None:
    """TVM-FFI asks for it through DLPack's table of C functions, and our guard knows no streams."""

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
    def current_work_stream(device_type: int, device: int, result: Any) -> int:
        result[0] = current_stream() if device_type == _DLPACK_CUDA else None
        return 0

    capsule = torch.Tensor.__dlpack_c_exchange_api__
    table = _ExchangeTable.from_buffer_copy(_ExchangeTable.from_address(capsules.pointer(capsule)))
    table[-1] = ctypes.cast(current_work_stream, ctypes.c_void_p)
    capsules.set_pointer(capsule, table)
    _kept.extend((table, current_work_stream))


def _override_hooks(aten: ctypes.CDLL, overrides: dict[str, Any]) -> None:
    """Replace virtual functions of the C++ object. Their order is read from the header that this torch ships."""
    header = Path(torch.__file__).parent / "include/ATen/detail/AcceleratorHooksInterface.h"
    order = re.findall(r"^\s*virtual [^~(]*?(\w+)\(", header.read_text(), re.M)
    table_pointer = ctypes.c_void_p.from_address(ctypes.CFUNCTYPE(ctypes.c_void_p)((_CUDA_HOOKS, aten))())
    preamble = 2  # an offset and the type's information lie before the functions
    table_type = ctypes.c_void_p * _HOOKS_TABLE_LENGTH
    table = table_type.from_buffer_copy(table_type.from_address((table_pointer.value or 0) - 8 * preamble))
    for name, function in overrides.items():
        table[preamble + _DESTRUCTOR_SLOTS + order.index(name)] = ctypes.cast(function, ctypes.c_void_p)
    table_pointer.value = ctypes.addressof(table) + 8 * preamble
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))


def let_profiler_ask_for_cuda() -> None:
    """It sees no kernels, but a program that profiles its work can run."""
    kinds = torch.profiler.ProfilerActivity
    torch.autograd.profiler._supported_activities = lambda: {kinds.CPU, kinds.CUDA}


def hide_from_compiler(functions: Iterable[Any]) -> None:
    """These stand for C++, so `torch.compile` must trace neither them nor what they call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in filter(inspect.isfunction, functions):
        frames.set_code_exec_strategy(function.__code__, skip)


def let_compiled_code_allocate() -> None:
    """Inductor's code has a short cut to torch's own allocator."""
    torch._C._dynamo.guards._empty_strided_cuda = lambda size, stride, dtype: torch.empty_strided(
        size, stride, dtype=dtype, device="cuda"
    )


def report_memory_from(statistics: Callable[[], dict[str, Any]], reset_peak: Callable[[], None]) -> None:
    torch._C._cuda_memoryStats = lambda device: statistics()
    torch._C._cuda_resetPeakMemoryStats = lambda device: reset_peak()


def current_stream() -> int:
    return torch._C._cuda_getCurrentRawStream(0)


def operators_with_kernel(key: str) -> set[str]:
    """Names such as "add.Tensor"."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def operator(name: str) -> Any:
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base), overload or "default")


def register(kernels: dict[str, Callable[..., Any]], key: str) -> None:
    _kept.append(library := torch.library.Library("aten", "IMPL"))
    for name, kernel in kernels.items():
        library.m.impl(name, key, kernel, False)  # Library.impl would also bar users from overriding these


def decomposition(op: Any) -> Callable[..., Any] | None:
    from torch._decomp import decomposition_table

    return decomposition_table.get(op)


@functools.cache
def parameters(op: Any) -> list[Parameter]:
    return [
        Parameter(each.name, str(each.type) in ("Tensor", "Optional[Tensor]"), bool(each.is_write))
        for each in op._schema.arguments
    ]


def accepts_numbers_as_tensors(op: Any) -> bool:
    return torch._C._should_allow_numbers_as_tensors(op._schema.name.removeprefix("aten::"))


def with_cpu_kernel(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Run the CPU's kernel on tensors as they are. This suits those that touch only sizes and strides."""
    return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Keep the program's modes, such as its default device, out of our own calls."""
    with torch._C.DisableTorchFunction():
        yield


def cuda_bytes(array: Any) -> torch.Tensor:
    """A CUDA tensor over a NumPy array of bytes, which it keeps alive."""
    capsule = array.__dlpack__()
    ctypes.c_int32.from_address(capsules.pointer(capsule) + _DLPACK_DEVICE_OFFSET).value = _DLPACK_CUDA
    return torch._C._from_dlpack(capsule)


def strided(raw: torch.Tensor, dtype: Any, size: Sequence[int], stride: Sequence[int], offset: int) -> torch.Tensor:
    """A tensor over the bytes of `raw`, which autograd does not take for a view."""
    typed = with_cpu_kernel(torch.ops.aten.view.dtype, raw, dtype)
    return with_cpu_kernel(torch.ops.aten.as_strided.default, typed, size, stride, offset)


def cpu_alias(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor over the same memory. It does not keep that memory alive."""
    storage, cpu = tensor.untyped_storage(), torch.device("cpu")
    alias = torch.empty(0, dtype=tensor.dtype, device=cpu)
    if storage.nbytes():
        shared = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), cpu, storage.nbytes())
        alias.set_(shared, tensor.storage_offset(), tensor.shape, tensor.stride())
    else:
        alias.resize_(tensor.shape)
    copy_lazy_bits(tensor, alias)
    return alias


def copy_lazy_bits(source: torch.Tensor, target: torch.Tensor) -> None:
    torch._C._set_conj(target, source.is_conj())
    torch._C._set_neg(target, source.is_neg())
