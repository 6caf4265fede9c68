"""Drive the CuTe DSL to turn one kernel function into PTX and a cubin."""

import inspect
import tempfile
import threading
import typing
from pathlib import Path
from typing import Any

import cutlass
from cutlass import cute
from cutlass.experimental.cuda.tensor_map import TensorMap, create_tensor_map_tiled

from tcgen05.runtime.errors import CompileError
from tcgen05.runtime.kernel import TENSOR_MAP_BYTES, Dims, Kernel, Parameter

_SCALARS = {
    getattr(cutlass, name): name.lower()
    for name in ("Int16", "Uint16", "Int32", "Uint32", "Int64", "Uint64", "Float32", "Float64")
}

_dsl_lock = threading.Lock()  # the DSL keeps its options in a singleton


def compile_kernel(
    function: Any,
    name: str,
    constants: tuple[Any, ...],
    arch: str,
    block: Dims,
    shared_bytes: int,
    blocks_per_sm: int,
) -> Kernel:
    if not hasattr(function, "set_name_prefix"):
        raise CompileError(f"{name} is a plain function, and only kernels compile: decorate it with @cute.kernel")
    signature = inspect.signature(function, eval_str=True).parameters
    annotations = {label: parameter.annotation for label, parameter in signature.items()}
    constant_names = [label for label, annotation in annotations.items() if _is_constant(annotation)]
    if len(constant_names) != len(constants):
        raise CompileError(
            f"{name} has the Constexpr parameters {constant_names} and was given {len(constants)} constants: "
            "pass one for each, in order"
        )
    given = dict(zip(constant_names, constants, strict=True))
    parameters = tuple(_parameter(name, label, kind) for label, kind in annotations.items() if label not in given)

    # The DSL compiles a kernel only by way of a host function that launches it. That host code is never run.
    def host() -> None:
        arguments = [given[label] if label in given else _placeholder(kind) for label, kind in annotations.items()]
        function(*arguments).launch(grid=(1, 1, 1), block=block, smem=shared_bytes, min_blocks_per_mp=blocks_per_sm)

    with _dsl_lock, tempfile.TemporaryDirectory() as folder:
        options = f"--gpu-arch {arch} --keep-ptx --keep-cubin --generate-line-info --divmod-semantics=python"
        function.set_name_prefix(function.__name__, remove_cutlass_symbol=True, keep_mangled_name=False)
        try:
            compiled = cute.compile(cute.jit(preprocess=False)(host), options=f"{options} --dump-dir {folder}")
        finally:
            function.set_name_prefix("")
        ptx = next(Path(folder).glob("*.ptx")).read_text().rstrip("\0")
        cubin = next(Path(folder).glob("*.cubin")).read_bytes()
    if len(compiled.kernel_info) != 1:
        raise CompileError(f"{name} launched no kernel of its own: decorate it with @cute.kernel, not @cute.jit")
    (entry,) = compiled.kernel_info
    return Kernel(name, arch, entry, ptx, cubin, parameters, block, shared_bytes)


def _is_constant(annotation: Any) -> bool:
    return (typing.get_origin(annotation) or annotation) is cutlass.Constexpr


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
        "use Constexpr, TensorMapParameter, Global[type], or a DSL number such as Int32"
    )


def _placeholder(annotation: Any) -> Any:
    """Any value of the parameter's type: the kernel's code does not depend on it."""
    if annotation in _SCALARS:
        return annotation(0)
    base, marker = typing.get_args(annotation)
    if base is TensorMap:
        return create_tensor_map_tiled(0, cutlass.Uint8, [16], [], [16])
    return cute.make_ptr(marker.element, 0, cutlass.AddressSpace.gmem)
