"""Running one of torch's operators on CUDA tensors, with its CPU kernel."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tcgen05.virtual.clients.pytorch import internals, tensors
from tcgen05.virtual.device.errors import CudaError
from tcgen05.virtual.device.gpu import the_gpu

Arguments = dict[str, Any]
Kernel = Callable[..., Any]


def run(op: Any, kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
    """Do `op` in the current stream. `kernel` does its work on CPU tensors."""
    arguments = {parameter.name: value for parameter, value in zip(internals.parameters(op), args, strict=False)}
    arguments.update(kwargs)
    _check_devices(op, arguments)
    gpu = the_gpu()
    try:
        with gpu.lock, internals.plain_torch():
            gpu.raise_fault()
            stream = gpu.stream(internals.current_stream())
            if not stream.capture:
                results: list[Any] = []
                gpu.submit(stream, "KERNEL", lambda: results.append(_execute(op, kernel, arguments)))
                return results[0]
            if torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags:
                _refuse_waiting(op, arguments, stream)
            result = _execute(op, kernel, arguments, is_rehearsal=True)
            held, outputs = _map(arguments, torch.Tensor.detach), _map(result, torch.Tensor.detach)
            gpu.submit(stream, "KERNEL", lambda: _replay(op, kernel, held, outputs))
            return result
    except CudaError as error:
        raise torch.AcceleratorError(f"CUDA error: {error}") from None


def _refuse_waiting(op: Any, arguments: Arguments, stream: Any) -> None:
    is_plain_indexing = all(index.dtype != torch.bool for index in _tensors(arguments.get("indices", ())))
    if "indices" not in arguments or not is_plain_indexing:
        stream.refuse_during_capture(f"{op}, which waits for the GPU,")


def _check_devices(op: Any, arguments: Arguments) -> None:
    """As on a GPU, only a scalar, an index or one side of a copy may stay on the CPU."""
    check_device(arguments.get("device"))
    for name, value in arguments.items():
        if (
            name != "indices"
            and "copy" not in op.name()
            and any(each.is_cpu and each.dim() for each in _tensors(value))
        ):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu! "
                f"(when checking argument {name} of {op})"
            )


def check_device(device: torch.device | None) -> None:
    if device is not None and device.index not in (None, 0):
        raise torch.AcceleratorError(f"CUDA error: invalid device ordinal: the virtual GPU is cuda:0, not {device}")


def _execute(op: Any, kernel: Kernel, arguments: Arguments, is_rehearsal: bool = False) -> Any:
    """A rehearsal gives results of the right shapes, and changes no argument's values."""
    originals: dict[int, torch.Tensor] = {}
    written: list[tuple[torch.Tensor, torch.Tensor]] = []

    def writable(tensor: torch.Tensor) -> torch.Tensor:
        alias = _on_cpu(tensor)
        # An empty `out` must be able to grow.
        alias = alias.clone() if is_rehearsal or not tensor.numel() else alias
        originals[id(alias)] = tensor
        written.append((tensor, alias))
        return alias

    on_cpu = {}
    for name, is_tensor, is_written in internals.parameters(op):
        if name in arguments:
            value = arguments[name]
            if is_tensor and isinstance(value, int | float | complex) and not internals.accepts_numbers_as_tensors(op):
                value = torch.tensor(value, device="cpu")
            on_cpu[name] = (
                torch.device("cpu")
                if isinstance(value, torch.device)
                else _map(value, writable if is_written else _on_cpu)
            )
    with _random_numbers(op, on_cpu, is_rehearsal):
        result = kernel(**on_cpu)
    for tensor, alias in written:
        if alias.shape != tensor.shape and tensor.is_cuda:
            tensors.restride(tensor, alias.shape, alias.stride())
            if alias.data_ptr() != tensor.data_ptr():
                internals.cpu_alias(tensor).copy_(alias)
        if not is_rehearsal:
            tensors.mark_written(tensor)
    return _map(result, lambda each: originals[id(each)] if id(each) in originals else tensors.to_device(each))


def _replay(op: Any, kernel: Kernel, arguments: Arguments, outputs: Any) -> None:
    with internals.plain_torch(), torch.no_grad():
        for output, fresh in zip(_tensors(outputs), _tensors(_execute(op, kernel, arguments)), strict=True):
            if output.data_ptr() != fresh.data_ptr():
                internals.cpu_alias(output).copy_(internals.cpu_alias(fresh))


@contextlib.contextmanager
def _random_numbers(op: Any, arguments: Arguments, is_rehearsal: bool) -> Iterator[None]:
    """Draw from the device's generator, and leave the CPU's as it was."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        yield
        return
    generator = arguments.pop("generator", None) or torch.cuda.default_generators[0]
    if is_rehearsal:
        generator = torch.Generator()
    elif generator.device.type == "cuda":  # the CUDA build's own, which is a seed and a counter
        seed = hash((generator.initial_seed(), generator.get_offset()))
        generator.set_offset(generator.get_offset() + 4)
        generator = torch.Generator().manual_seed(seed % 2**63)
    if any(parameter.name == "generator" for parameter in internals.parameters(op)):
        arguments["generator"] = None
    before = torch.default_generator.get_state()
    torch.default_generator.set_state(generator.get_state())
    try:
        yield
    finally:
        after = torch.default_generator.get_state()
        torch.default_generator.set_state(before)
        generator.set_state(after)


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return internals.cpu_alias(tensor) if tensor.is_cuda else tensor.detach()


def _map(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(value, list | tuple):
        changed = [_map(item, change) for item in value]
        return changed if isinstance(value, list) else tuple(changed)
    if isinstance(value, dict):
        return {key: _map(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, torch.Tensor) else value


def _tensors(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    _map(value, found.append)
    return found
