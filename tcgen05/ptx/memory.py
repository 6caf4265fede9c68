"""Ordinary loads and stores by address. Each thread calls with its own, and they are synchronous."""

from collections.abc import Iterable, Sequence
from typing import Any

from cutlass import Float32, Uint8, Uint32, cute

from descriptors import DescriptorError, Feature
from tcgen05.ptx import convert
from tcgen05.tile import SharedTile
from tmem.inline import At, InOut, Out, emit, target
from tmem.values import global_address, known, registers, shared_address

__all__ = [
    "dynamic_shared",
    "global_address",
    "load_global",
    "load_matrices",
    "load_shared",
    "read_tile",
    "store_global",
    "store_matrices",
    "store_shared",
    "write_tile",
]


def dynamic_shared() -> Uint32:
    """The address of the launch's `shared_bytes`, aligned to 1024 so that any swizzle can start there."""
    return shared_address(cute.arch.get_dyn_smem(Uint8, alignment=1024))


def load_shared(place: Any, kind: Any = Uint32, count: int = 1) -> list[Any]:
    """Load `count` neighbouring values of DSL type `kind`, aligned to their total size."""
    return _listed(emit(f"ld.shared{_shape(kind, count)}", _vector([Out(kind)] * count), At(shared_address(place))))


def store_shared(place: Any, values: Sequence[Any], *, when: Any = True) -> None:
    """Store neighbouring values, aligned to their total size."""
    values = _stored(values)
    emit(f"st.shared{_shape(type(values[0]), len(values))}", At(shared_address(place)), _vector(values), when=when)


def load_global(place: Any, kind: Any = Uint32, count: int = 1, *, when: Any = True, hints: str = "") -> list[Any]:
    """As `load_shared`, with zeros where `when` is false. `hints` are PTX qualifiers, such as ".L1::no_allocate"."""
    results = [Out(kind) if when is True else InOut(kind(0)) for _ in range(count)]
    opcode = f"ld.global{hints}{_shape(kind, count)}"
    return _listed(emit(opcode, _vector(results), At(global_address(place)), when=when))


def store_global(place: Any, values: Sequence[Any], *, when: Any = True) -> None:
    """Store neighbouring values, aligned to their total size."""
    values = _stored(values)
    emit(f"st.global{_shape(type(values[0]), len(values))}", At(global_address(place)), _vector(values), when=when)


def load_matrices(row: Any, count: int = 4, *, transpose: bool = False, packed_bits: int | None = None) -> list[Uint32]:
    """A whole warp calls: the inverse of `store_matrices`, which gives operands as `mma.sync` takes them.

    With `packed_bits` (SM100 and later), a row starts with 16 elements of 4 or 6 bits, which get a byte each.
    """
    if count not in (1, 2, 4):
        raise DescriptorError(f"count is {count}, but ldmatrix loads 1, 2 or 4 matrices: split them")
    if packed_bits not in (None, 4, 6) or (packed_bits and transpose):
        raise DescriptorError(f"packed_bits is {packed_bits}, but ldmatrix unpacks 4 or 6, untransposed: change either")
    if packed_bits:
        target().require(Feature.TMA_SUB_BYTE)  # the same chips unpack what that leaves in shared memory
    shape, form = ("m8n16", f"b8x16.b{packed_bits}x16_p{128 - 16 * packed_bits}") if packed_bits else ("m8n8", "b16")
    opcode = f"ldmatrix.sync.aligned.{shape}.x{count}{'.trans' if transpose else ''}.shared.{form}"
    return _listed(emit(opcode, [Out(Uint32)] * count, At(shared_address(row))))


def store_matrices(row: Any, words: Sequence[Any], *, transpose: bool = False) -> None:
    """A whole warp calls: store 1, 2 or 4 matrices of 8 x 8 16-bit elements, held as an MMA leaves them.

    Word i of lane l is row l // 4, columns 2 * (l % 4) and the next, of matrix i. Lane 8i + r gives the shared
    address of that matrix's row r.
    """
    if len(words) not in (1, 2, 4):
        raise DescriptorError(f"got {len(words)} words, but stmatrix stores 1, 2 or 4 matrices: split them")
    opcode = f"stmatrix.sync.aligned.m8n8.x{len(words)}{'.trans' if transpose else ''}.shared.b16"
    emit(opcode, At(shared_address(row)), registers("words", words, 32))


def read_tile(tile: SharedTile, row: Any, k: Any, count: int) -> list[Float32]:
    """`count` neighbouring elements of a tile of floats, from (`row`, `k`) on, as fp32 values.

    They run along k in a K-major tile, and down the rows otherwise. They are whole, aligned pieces of 16 bytes.
    """
    pieces = (load_shared(place, Uint32, 4) for place in _pieces(tile, row, k, count))
    return [value for words in pieces for value in convert.unpack(tile.layout.dtype, words)]


def write_tile(tile: SharedTile, row: Any, k: Any, values: Sequence[Any]) -> None:
    """The inverse of `read_tile`, which rounds `values` to the tile's type."""
    places, words = _pieces(tile, row, k, len(values)), convert.pack(tile.layout.dtype, values)
    for index, place in enumerate(places):
        store_shared(place, words[4 * index : 4 * index + 4])


def _pieces(tile: SharedTile, row: Any, k: Any, count: int) -> list[Uint32]:
    along_k, size = tile.layout.major == "k", 128 // tile.layout.container_bits
    if count < 1 or count % size or (known(k if along_k else row) or 0) % size:
        raise DescriptorError(
            f"got {count} elements from ({row}, {k}), but they move {size} at a time: use multiples of that"
        )
    return [tile.address_of(*((row, k + i) if along_k else (row + i, k))) for i in range(0, count, size)]


def _stored(values: Sequence[Any]) -> list[Any]:
    if not isinstance(values, Iterable) or not (values := registers("values", values)):
        raise DescriptorError("values must be a list of 1, 2 or 4 numbers: write a single one as [value]")
    return values


def _shape(kind: Any, count: int) -> str:
    if getattr(kind, "width", None) not in (16, 32, 64):
        raise DescriptorError(
            f"{getattr(kind, '__name__', repr(kind))} is not a DSL type of 16, 32 or 64 bits, such as Float32: "
            "move narrower values as whole words, and unpack them"
        )
    if count not in (1, 2, 4) or count * kind.width > 128:
        raise DescriptorError(
            f"got {count} {kind.__name__} values, but one access moves 1, 2 or 4, in 16 bytes: split it"
        )
    return (f".v{count}" if count > 1 else "") + f".b{kind.width}"


def _vector(operands: Sequence[Any]) -> Any:
    return list(operands) if len(operands) > 1 else operands[0]


def _listed(result: Any) -> list[Any]:
    return result if isinstance(result, list) else [result]
