"""Which kernel each of torch's operators gets for CUDA tensors."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from tcgen05.virtual.calls import entry
from tcgen05.virtual.clients.pytorch import internals, on_cpu, substitutes, tensors
from tcgen05.virtual.device.gpu import the_gpu

# These have one kernel for all devices, which looks for CUDA's libraries inside.
_DEVICE_AWARE = {"copy_", "convolution", "_convolution", "convolution_backward", "_grouped_mm"}
_METADATA_ONLY = ("set_.", "is_set_to")


def install(module: Any) -> None:
    if not internals.is_cuda_build():
        _pass_for_cuda_build()
    with_cpu_kernel = internals.operators_with_kernel("CPU") | _DEVICE_AWARE
    only_for_cuda = internals.operators_with_kernel("CUDA") - with_cpu_kernel
    kernels: dict[str, Callable[..., Any]] = {
        **{name: functools.partial(_without_cpu_kernel, name) for name in only_for_cuda},
        **{name: functools.partial(_with_cpu_kernel, name) for name in with_cpu_kernel},
        **{name: functools.partial(_with_substitute, name) for name in substitutes.KERNELS},
        "empty.memory_format": functools.partial(_empty, torch.ops.aten.empty.memory_format),
        "empty_strided": functools.partial(_empty, torch.ops.aten.empty_strided.default),
        "resize_": _resize,
        "record_stream": lambda tensor, stream: None,  # no work is ever still in flight
    }
    with warnings.catch_warnings(action="ignore"):  # torch warns when a kernel is replaced
        internals.register(kernels, "CUDA")
        for key in ("CUDA", "AutogradCUDA"):
            internals.register({"scaled_dot_product_attention": _attention}, key)
    internals.hide_from_compiler([entry.answer, *globals().values()])
    internals.let_compiled_code_allocate()
    internals.report_memory_from(_memory_statistics, _reset_peak)
    _allocate_storages_here()
    torch.backends.cudnn.enabled = False
    # A backward pass then runs where Ctrl-C arrives, and in the caller's stream.
    torch.autograd.set_multithreading_enabled(False)


def _pass_for_cuda_build() -> None:
    internals.enable_cuda_in_cpu_build()
    torch.version.cuda = "13.0"
    torch.backends.cuda.is_built = lambda: True
    internals.let_profiler_ask_for_cuda()


def _with_cpu_kernel(name: str, /, *args: Any, **kwargs: Any) -> Any:
    op = internals.operator(name)
    if op.is_view or name.startswith(_METADATA_ONLY):
        return internals.with_cpu_kernel(op, *args, **kwargs)
    return on_cpu.run(op, op, *args, **kwargs)


def _without_cpu_kernel(name: str, /, *args: Any, **kwargs: Any) -> Any:
    op = internals.operator(name)
    if any(op.has_kernel_for_dispatch_key(f"Composite{kind}Autograd") for kind in ("Explicit", "Implicit")):
        return on_cpu.run(op, op, *args, **kwargs)
    if decomposed := internals.decomposition(op):
        return decomposed(*args, **kwargs)
    raise NotImplementedError(f"the virtual GPU runs torch's operators on the CPU, and {op} has no kernel there")


def _with_substitute(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return on_cpu.run(internals.operator(name), substitutes.KERNELS[name], *args, **kwargs)


def _empty(op: Any, *args: Any, **options: Any) -> torch.Tensor:
    on_cpu.check_device(options.get("device"))
    with internals.plain_torch():
        return tensors.empty_like(op(*args, **{**options, "device": torch.device("meta"), "pin_memory": None}))


def _resize(tensor: torch.Tensor, size: list[int], memory_format: Any = None) -> torch.Tensor:
    if list(tensor.shape) == size and memory_format is None:
        return tensor
    return tensors.restride(tensor, size, torch.empty(size, device="meta", memory_format=memory_format).stride())


def _attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """The plain formula, whichever of CUDA's libraries the program prefers."""
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -torch.inf)
    return internals.operator("_scaled_dot_product_attention_math")(query, key, value, mask, *args, **kwargs)[0]


def _allocate_storages_here() -> None:
    """`deepcopy` and `torch.load` make storages directly, with no operator."""
    create = torch.UntypedStorage.__new__

    def create_anywhere(cls: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        if device is None or torch.device(device).type != "cuda":
            return create(cls, *args, device=device, **kwargs)
        if args and not isinstance(args[0], int):
            return torch.tensor(args[0], dtype=torch.uint8, device=device).untyped_storage()
        return tensors.allocate(args[0] if args else 0).untyped_storage()

    torch.UntypedStorage.__new__ = create_anywhere


def _memory_statistics() -> dict[str, Any]:
    memory = the_gpu().memory
    totals = {"all": {"current": memory.used, "peak": memory.peak}}
    return dict.fromkeys(("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes"), totals)


def _reset_peak() -> None:
    the_gpu().memory.peak = the_gpu().memory.used
