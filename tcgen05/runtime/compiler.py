"""Drive the CuTe DSL to turn one kernel function into PTX and a cubin."""

import inspect
import itertools
import tempfile
import threading
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cutlass
from cutlass import cute
from cutlass.experimental.cuda.tensor_map import TensorMap, create_tensor_map_tiled

from tcgen05.runtime.errors import CompileError
from tcgen05.runtime.kernel import TENSOR_MAP_BYTES, Dims, Kernel, Parameter
from tmem.inline import assembly

_SCALARS = {
    getattr(cutlass, name): name.lower()
    for name in ("Int16", "Uint16", "Int32", "Uint32", "Int64", "Uint64", "Float32", "Float64")
}

_dsl_lock = threading.Lock()  # the DSL keeps its options in a singleton


def compile_kernel(
    function: Any, name: str, constants: tuple[Any, ...], arch: str, block: Dims, shared_bytes: int, blocks_per_sm: int
) -> Kernel:
    source = inspect.unwrap(function)
    annotations = {key: item.annotation for key, item in inspect.signature(source, eval_str=True).parameters.items()}
    constant_names = [key for key, annotation in annotations.items() if _is_constant(annotation)]
    if len(constant_names) != len(constants):
        raise CompileError(
            f"{name} has the Constexpr parameters {constant_names} and was given {len(constants)} constants: "
            "pass one for each, in order"
        )
    given = dict(zip(constant_names, constants, strict=True))
    leaves = dict(leaf for key, kind in annotations.items() if key not in given for leaf in _leaves(key, kind))
    parameters = tuple(_parameter(name, key, annotation) for key, annotation in leaves.items())

    def entry(*values: Any) -> None:
        for value in values:  # the DSL would drop a parameter that nothing uses, and launches would then be askew
            assembly("", _as_number(value))
        remaining = iter(values)
        cute.jit(source)(
            *(given[key] if key in given else _grouped(annotations[key], remaining) for key in annotations)
        )

    # The DSL compiles a kernel only by way of a host function that launches it. That code is never run, but whatever
    # is constant or equal in it would be folded into the kernel, so each of its values is a different unknown.
    def host(unknown: cutlass.Int32) -> None:
        values = (unknown + offset for offset in itertools.count())
        launch = kernel(*(_placeholder(annotation, next(values)) for annotation in leaves.values())).launch
        grid = list(itertools.islice(values, 3))
        # Left to choose a carve-out for its own launch, the DSL would look for a GPU.
        launch(grid=grid, block=block, smem=shared_bytes, min_blocks_per_mp=blocks_per_sm, preferred_smem_carveout=100)

    kernel = _as_kernel(entry, source.__name__, list(leaves.values()))
    with _dsl_lock, tempfile.TemporaryDirectory() as folder:
        options = f"--gpu-arch {arch} --keep-ptx --keep-cubin --generate-line-info --divmod-semantics=python"
        cute.compile(cute.jit(preprocess=False)(host), cutlass.Int32(0), options=f"{options} --dump-dir {folder}")
        ptx = next(Path(folder).glob("*.ptx")).read_text().rstrip("\0")
        cubin = next(Path(folder).glob("*.cubin")).read_bytes()
    emitted = Kernel.from_ptx(ptx, block=block)
    if [parameter.nbytes for parameter in emitted.parameters] != [parameter.nbytes for parameter in parameters]:
        raise CompileError(f"the DSL changed the parameters of {name} to {emitted.parameters}: use DSL version 4.9")
    return Kernel(name, arch, emitted.entry, ptx, cubin, parameters, block, shared_bytes)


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


def _leaves(name: str, annotation: Any) -> list[tuple[str, Any]]:
    members = _members(annotation).items()
    return [leaf for key, kind in members for leaf in _leaves(f"{name}.{key}", kind)] or [(name, annotation)]


def _grouped(annotation: Any, values: Iterator[Any]) -> Any:
    members = _members(annotation).values()
    return annotation(*(_grouped(kind, values) for kind in members)) if members else next(values)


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
