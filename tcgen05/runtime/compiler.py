"""Drive the CuTe DSL to turn one kernel function into PTX and a cubin. The caller holds `cache.compiling`."""

import contextlib
import inspect
import itertools
import os
import re
import tempfile
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cutlass
from cutlass import cute
from cutlass._mlir import ir
from cutlass._mlir.dialects import func
from cutlass.experimental.cuda.tensor_map import TensorMap, create_tensor_map_tiled

from descriptors.tensor_map_bits import TENSOR_MAP_BYTES
from tcgen05.ptx.parameters import When
from tcgen05.runtime import toolchain
from tcgen05.runtime.errors import CompileError
from tcgen05.runtime.kernel import Kernel, Order, Parameter
from tmem.inline import COMPILED_FOR, assembly, explaining_regions

_SCALARS = {
    getattr(cutlass, name): name.lower()
    for name in ("Int16", "Uint16", "Int32", "Uint32", "Int64", "Uint64", "Float32", "Float64")
}
_OPTIONS = "--generate-line-info --divmod-semantics=python"


class _Enough(BaseException):
    """Ends a compilation after its trace, with a result or an error. The DSL would wrap an `Exception`."""


def compile_kernel(function: Any, order: Order, stored: Callable[[str], Kernel | None]) -> Kernel:
    """Trace the kernel. If `stored` has nothing for the trace's digest, assemble it, with that as its `source`."""
    host, parameters = _host_function(function, order)
    digests = []

    def after_tracing(_dsl: Any, module: Any, _name: str) -> None:
        digests.append(toolchain.digest(toolchain.describe(), repr(parameters), _text(module)))
        try:
            found = stored(digests[0])
        except Exception as error:
            raise _Enough(error) from None
        if found:
            raise _Enough(found)

    with _scratch_folder() as folder:
        options = f"--gpu-arch {order.arch} {_OPTIONS} --keep-ptx --keep-cubin --dump-dir {folder}"
        if found := _run_dsl(host, options, trace_finalize_hooks=after_tracing):
            return found
        ptx = next(folder.glob("*.ptx")).read_text().rstrip("\0")
        cubin = next(folder.glob("*.cubin")).read_bytes()
    emitted = Kernel.from_ptx(ptx, block=order.block)
    if [parameter.nbytes for parameter in emitted.parameters] != [parameter.nbytes for parameter in parameters]:
        raise CompileError(f"the DSL changed the parameters of {order.name} to {emitted.parameters}: use DSL 4.9")
    if emitted.arch != order.arch:
        ptx, cubin = _renamed_target(ptx, order.arch), b""
    shape = order.block, order.shared_bytes
    return Kernel(order.name, order.arch, emitted.entry, ptx, cubin, parameters, *shape, source=digests[0])


def record(function: Callable[..., Any], arch: str, coordinates: int = 0) -> str:
    """The operations that a function performs on one `Float32` and that many `Int32`s, as text for `replay`."""
    kinds = [cutlass.Float32, *[cutlass.Int32] * coordinates]

    def host(_: cutlass.Int32) -> None:
        module, number = ir.Module.create(), cutlass.Float32.mlir_type
        with ir.InsertionPoint(module.body):
            body = func.FuncOp("recorded", ([kind.mlir_type for kind in kinds], [number])).add_entry_block()
        with ir.InsertionPoint(body):
            arguments = (kind(argument) for kind, argument in zip(kinds, body.arguments, strict=True))
            func.ReturnOp([cutlass.Float32(function(*arguments)).ir_value()])
        raise _Enough(_text(module))

    return _run_dsl(host, f"--gpu-arch {arch} {_OPTIONS}")


def replay(code: str, x: Any, *coordinates: Any) -> Any:
    """Add recorded operations to the kernel that is being traced."""
    module = ir.Module.parse(code)
    body = module.body.operations[0].regions[0].blocks[0]
    for argument, value in zip(body.arguments, [cutlass.Float32(x), *map(cutlass.Int32, coordinates)], strict=True):
        argument.replace_all_uses_with(value.ir_value())
    *operations, end = body.operations
    result = end.operands[0]
    end.erase()
    for operation in operations:
        ir.InsertionPoint.current.insert(operation.detach_from_parent())
    return cutlass.Float32(result)


def _run_dsl(host: Callable[..., None], options: str, **hooks: Any) -> Any:
    try:
        with explaining_regions():
            cute.compile(cute.jit(preprocess=False)(host), cutlass.Int32(0), options=options, **hooks)
    except _Enough as enough:
        (outcome,) = enough.args
        if isinstance(outcome, Exception):
            raise outcome from None
        return outcome
    return None


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    """Named by its descriptor, since the DSL pastes the path into option strings that a space or a quote breaks."""
    with tempfile.TemporaryDirectory() as folder:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            yield Path(f"/proc/{os.getpid()}/fd/{descriptor}")
        finally:
            os.close(descriptor)


def _text(module: Any) -> str:
    """Source lines are part of it, since the simulator's reports quote them."""
    return module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True)


def _renamed_target(ptx: str, arch: str) -> str:
    """The CUDA 12 back end builds sm_110 under its old name, sm_101, whose cubins the device does not load.

    So its driver gets the PTX to assemble, under the name that PTX ISA 9.0 gave it.
    """
    return re.sub(r"\.version \S+\s+\.target \w+", f".version 9.0\n.target {arch}", ptx, count=1)


def _undecorated(function: Any, name: str) -> Any:
    """The function under `@cute.kernel`. The DSL reads its source, so another decorator could have no effect."""
    source = getattr(function, "__wrapped__", function)
    if hasattr(source, "__wrapped__"):
        raise CompileError(
            f"{name} has a decorator besides @cute.kernel, which tracing would skip: "
            "put it on a function that the kernel calls"
        )
    return source


def _host_function(function: Any, order: Order) -> tuple[Callable[..., None], tuple[Parameter, ...]]:
    """A function for the DSL to compile, which launches the kernel, and the kernel's parameters."""
    name, constants, source = order.name, order.constants, _undecorated(function, order.name)
    annotations = {key: item.annotation for key, item in inspect.signature(source, eval_str=True).parameters.items()}
    constant_names = [key for key, annotation in annotations.items() if _is_constant(annotation)]
    if len(constant_names) != len(constants):
        raise CompileError(
            f"{name} has the Constexpr parameters {constant_names} and was given {len(constants)} constants: "
            "pass one for each, in order"
        )
    given = dict(zip(constant_names, constants, strict=True))
    passed = {key: kind for key, kind in annotations.items() if key not in given}
    leaves = dict(leaf for key, kind in passed.items() for leaf in _leaves(key, kind, constants))
    parameters = tuple(_parameter(name, key, annotation) for key, annotation in leaves.items())

    def entry(*values: Any) -> None:
        for value in values:  # the DSL would drop a parameter that nothing uses, and the later ones would move
            assembly("", _as_number(value))
        remaining = iter(values)
        arguments = [given[key] if key in given else _grouped(passed[key], remaining, constants) for key in annotations]
        token = COMPILED_FOR.set(order)
        try:
            cute.jit(source)(*arguments)
        finally:
            COMPILED_FOR.reset(token)

    # The DSL compiles a kernel only by way of a host function that launches it. That code is never run, but whatever
    # is constant or equal in it would be folded into the kernel, so each of its values is a different unknown.
    def host(unknown: cutlass.Int32) -> None:
        values = (unknown + offset for offset in itertools.count())
        launch = kernel(*(_placeholder(annotation, next(values)) for annotation in leaves.values())).launch
        grid = list(itertools.islice(values, 3))
        # Left to choose a carve-out for its own launch, the DSL would look for a GPU.
        resources = {"smem": order.shared_bytes, "min_blocks_per_mp": order.blocks_per_sm}
        launch(grid=grid, block=order.block, preferred_smem_carveout=100, **resources)

    kernel = _as_kernel(entry, source.__name__, list(leaves.values()))
    return host, parameters


def _as_kernel(entry: Any, name: str, annotations: list[Any]) -> Any:
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = [inspect.Parameter(f"p{i}", positional, annotation=kind) for i, kind in enumerate(annotations)]
    entry.__signature__ = inspect.Signature(signature)
    kernel = cute.kernel(preprocess=False)(entry)
    kernel.set_name_prefix(name, remove_cutlass_symbol=True, keep_mangled_name=False)
    return kernel


def _is_constant(annotation: Any) -> bool:
    return (typing.get_origin(annotation) or annotation) is cutlass.Constexpr


def _members(annotation: Any) -> dict[str, Any]:
    """The fields of a NamedTuple that groups parameters; none for any other annotation."""
    return typing.get_type_hints(annotation, include_extras=True) if hasattr(annotation, "_fields") else {}


def _leaves(name: str, annotation: Any, constants: tuple[Any, ...]) -> list[tuple[str, Any]]:
    if isinstance(annotation, When):
        return _leaves(name, annotation.kind, constants) if annotation.holds(*constants) else []
    if members := _members(annotation).items():
        return [leaf for key, kind in members for leaf in _leaves(f"{name}.{key}", kind, constants)]
    return [(name, annotation)]


def _grouped(annotation: Any, values: Iterator[Any], constants: tuple[Any, ...]) -> Any:
    if isinstance(annotation, When):
        return _grouped(annotation.kind, values, constants) if annotation.holds(*constants) else None
    members = _members(annotation).values()
    return annotation(*(_grouped(kind, values, constants) for kind in members)) if members else next(values)


def _parameter(kernel: str, name: str, annotation: Any) -> Parameter:
    base = typing.get_args(annotation)[:1]
    if base == (TensorMap,):
        return Parameter(name, "tensor_map", TENSOR_MAP_BYTES)
    if base == (cute.Pointer,):
        return Parameter(name, "pointer", 8)
    if annotation in _SCALARS:
        return Parameter(name, _SCALARS[annotation], annotation.width // 8)
    raise CompileError(
        f"parameter {name!r} of {kernel} is annotated {annotation!r}, which a launch cannot fill: "
        "use Constexpr, TensorMapParameter, Global[type], a DSL number such as Int32, or a NamedTuple of these"
    )


def _placeholder(annotation: Any, unknown: Any) -> Any:
    if annotation in _SCALARS:
        return annotation(unknown)
    base, marker = typing.get_args(annotation)
    if base is TensorMap:
        return create_tensor_map_tiled(cutlass.Int64(unknown), cutlass.Uint8, [16], [], [16])
    return cute.make_ptr(marker.element, cutlass.Int64(unknown), cutlass.AddressSpace.gmem)


def _as_number(value: Any) -> Any:
    pointer = value.get_ptr() if isinstance(value, TensorMap) else value
    return cutlass.Uint64(pointer.toint()) if hasattr(pointer, "toint") else value
