"""The epilogue as a kernel of its own, for sums that came from a GEMM with nothing fused into it.

Types and built-in activations are chosen at run time, so one compiled kernel serves every call.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import cutlass
from cutlass import Float32, Uint32, cute

from gemm.kernels.configs import Fusion
from gemm.kernels.configs.base import ACTIVATION_CODES, TYPE_CODES, VECTOR
from gemm.kernels.parts.activations import activation
from gemm.kernels.parts.output import TYPES
from gemm.kernels.parts.strided import Stack, Walk, address, own_rows
from tcgen05.ptx import memory, threads

_BUILT_IN = [activation(Fusion("f32", activation=name)) for name in ACTIVATION_CODES]


class Settings(NamedTuple):
    """Types are indices in `TYPE_CODES`, and any other number means that the array is absent."""

    sums_type: Uint32
    bias_type: Uint32
    out_type: Uint32
    activation: Uint32
    alpha: Float32


@cute.kernel
def finish_sums(
    custom: cutlass.Constexpr[Any], sums: Stack, bias: Stack, out: Stack, walk: Walk, settings: Settings
) -> None:
    """out = activation(alpha * sums + bias), where `out` may be `sums` itself. `custom` is the user's activation."""
    functions = [custom] if cutlass.const_expr(custom is not None) else _BUILT_IN
    for code in cutlass.range_constexpr(len(functions)):
        if settings.activation == code:
            finish_rows(functions[code], sums, bias, out, walk, settings)


def finish_rows(
    function: Callable[[Float32], Float32], sums: Stack, bias: Stack, out: Stack, walk: Walk, settings: Settings
) -> None:
    """Neighbouring threads take neighbouring columns, so accesses coalesce with no need for alignment."""
    first = threads.block_index(0) * walk.width * VECTOR + threads.thread_index() % walk.width
    columns = [first + walk.width * i for i in range(VECTOR)]
    offsets = [_load(address(bias, 0, 0, c), settings.bias_type, TYPE_CODES, c < walk.columns) for c in columns]
    for batch, row in own_rows(walk):
        totals = [_load(address(sums, batch, row, c), settings.sums_type, ["f32"], c < walk.columns) for c in columns]
        for column, total, offset in zip(columns, totals, offsets, strict=True):
            value = Float32(function(total * settings.alpha + offset))
            for code, name in enumerate(TYPE_CODES):
                chosen = (column < walk.columns) & (settings.out_type == code)
                memory.store_global(address(out, batch, row, column), [TYPES[name](value)], when=chosen)


def _load(place: Any, code: Uint32, names: Any, inside: Any) -> Float32:
    """The element, if its type is one of `names`. A load that is not made gives zero."""
    chosen = [(TYPES[name], inside & (code == TYPE_CODES.index(name))) for name in names]
    first, *others = (Float32(memory.load_global(place, kind, when=when)[0]) for kind, when in chosen)
    return sum(others, first)
