"""Loads and stores between tensor memory and registers.

A whole warp calls each of these with one address, whose lane is within the warp's own 32 (see `for_warp`).
`Fragment` says which cell each register holds.
"""

from collections.abc import Sequence
from typing import Any

from cutlass import Float32, Int32, Uint32

from descriptors import DescriptorError, Feature
from descriptors.errors import one_of
from tmem.fragments import Fragment
from tmem.inline import At, Out, emit
from tmem.tracing import require, tensor_address

_REGISTER_TYPES = {Float32: "f32", Int32: "s32", Uint32: "u32"}


def load(
    address: Any,
    shape: str = "32x32b",
    count: int = 1,
    *,
    dtype: Any = Float32,
    pack: bool = False,
    half_offset: int | None = None,
) -> list[Any]:
    """Start loading `count` repeats of `shape`. Call `wait_load` before using the registers that it returns.

    Any count works: one that no instruction has takes several. `dtype` only names the registers' bits.
    """
    require()
    _type_name(dtype)
    fragment = Fragment(shape, count, packed=pack, half_offset=half_offset)
    base = tensor_address("address", address, fragment.columns)
    values: list[Any] = []
    for column, part in fragment.instructions():
        opcode = f"tcgen05.ld{_qualifiers(part)}{'.pack::16b' if pack else ''}.b32"
        loaded = emit(opcode, [Out(dtype)] * part.registers, *_place(base, column, part))
        values += loaded if part.registers > 1 else [loaded]
    return values


def load_reduce(
    address: Any,
    operation: str,
    shape: str = "32x32b",
    count: int = 2,
    *,
    dtype: Any = Float32,
    absolute: bool = False,
    propagate_nan: bool = False,
    half_offset: int | None = None,
) -> tuple[list[Any], Any]:
    """Like `load`, and also return the "min" or "max" of each thread's registers. It completes at `wait_load`.

    `absolute` reduces their magnitudes, and `propagate_nan` lets a NaN win; both are for Float32.
    """
    require(Feature.TMEM_LOAD_REDUCE)
    for name, value, legal in (
        ("operation", operation, ("min", "max")),
        ("shape", shape, ("32x32b", "16x32bx2")),
        ("count", count, (2, 4, 8, 16, 32, 64, 128)),
    ):
        if value not in legal:
            raise DescriptorError(f"{name} = {value!r} is not legal for a reducing load: it must be {one_of(legal)}")
    type_name = _type_name(dtype)
    if (absolute or propagate_nan) and dtype is not Float32:
        raise DescriptorError(f"absolute and propagate_nan need dtype = Float32, not {dtype.__name__}")
    fragment = Fragment(shape, count, half_offset=half_offset)
    modifiers = (".abs" if absolute else "") + (".NaN" if propagate_nan else "")
    *values, reduced = emit(
        f"tcgen05.ld.red{_qualifiers(fragment)}.{operation}{modifiers}.{type_name}",
        [Out(dtype)] * fragment.registers,
        Out(dtype),
        *_place(tensor_address("address", address, fragment.columns), 0, fragment),
    )
    return values, reduced


def store(
    address: Any, values: Sequence[Any], shape: str = "32x32b", *, unpack: bool = False, half_offset: int | None = None
) -> None:
    """Start storing 32-bit `values` as repeats of `shape`. It completes at `wait_store`."""
    require()
    values = list(values)
    for value in values:
        _type_name(type(value))
    each = Fragment(shape).registers
    if not values or len(values) % each:
        raise DescriptorError(f"got {len(values)} values, but shape {shape} stores a positive multiple of {each}")
    fragment = Fragment(shape, len(values) // each, packed=unpack, half_offset=half_offset)
    base = tensor_address("address", address, fragment.columns)
    for column, part in fragment.instructions():
        opcode = f"tcgen05.st{_qualifiers(part)}{'.unpack::16b' if unpack else ''}.b32"
        emit(opcode, *_place(base, column, part), values[: part.registers])
        del values[: part.registers]


def wait_load() -> None:
    """Wait until all of this warp's loads have filled their registers."""
    require()
    emit("tcgen05.wait::ld.sync.aligned")


def wait_store() -> None:
    """Wait until all of this warp's stores have reached tensor memory."""
    require()
    emit("tcgen05.wait::st.sync.aligned")


def _qualifiers(part: Fragment) -> str:
    return f".sync.aligned.{part.shape}.x{part.count}"


def _place(base: Uint32, column: int, part: Fragment) -> list[Any]:
    return [At(base, column)] if part.half_offset is None else [At(base, column), part.half_offset]


def _type_name(dtype: Any) -> str:
    if dtype not in _REGISTER_TYPES:
        raise DescriptorError(
            f"a tensor-memory register is a Float32, Int32 or Uint32, not {getattr(dtype, '__name__', dtype)}; "
            "pack narrower values into 32 bits"
        )
    return _REGISTER_TYPES[dtype]
