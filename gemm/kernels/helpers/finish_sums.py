"""The epilogue as a kernel of its own, for sums that came from a GEMM with nothing fused into it.

Types and built-in activations are chosen at run time, so one compiled kernel serves every call.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import cutlass
from cutlass import Float32, Int32, Uint32, cute

from gemm.kernels.configs import Fusion
from gemm.kernels.configs.base import ACTIVATION_CODES, TYPE_CODES, VECTOR
from gemm.kernels.parts.output import TYPES
from gemm.kernels.parts.strided import Stack, Walk, address, own_rows
from tcgen05.ptx import Variable, loop_while, memory, threads

Function = Callable[[Float32, Any, Any], Float32]


class Settings(NamedTuple):
    """Types are indices in `TYPE_CODES`, and any other number means that the array is absent."""

    sums_type: Uint32
    bias_type: Uint32
    out_type: Uint32
    activation: Uint32
    alpha: Float32


class Extras(NamedTuple):
    """A gate, a residual and groups of rows, any of which may be absent. With groups, the bias has a row for each."""

    gate_sums: Stack
    residual: Stack
    offsets: Stack
    gated: Uint32
    gate_alpha: Float32
    residual_type: Uint32
    grouped: Uint32
    groups: Uint32


@cute.kernel
def finish_sums(
    custom: cutlass.Constexpr[Any], sums: Stack, bias: Stack, out: Stack, walk: Walk, settings: Settings
) -> None:
    """out = activation(alpha * sums + bias), where `out` may be `sums` itself. `custom` is the user's activation."""
    functions = _functions(custom)
    for code in cutlass.range_constexpr(len(functions)):
        if settings.activation == code:
            finish_rows(functions[code], sums, bias, out, walk, settings)


@cute.kernel
def finish_with_extras(
    custom: cutlass.Constexpr[Any], sums: Stack, bias: Stack, out: Stack, walk: Walk, settings: Settings, extras: Extras
) -> None:
    """`finish_sums` for the whole of a `Problem`'s formula, where `out` may be the residual."""
    functions = _functions(custom)
    for code in cutlass.range_constexpr(len(functions)):
        if settings.activation == code:
            finish_rows_with_extras(functions[code], sums, bias, out, walk, settings, extras)


def finish_rows(function: Function, sums: Stack, bias: Stack, out: Stack, walk: Walk, settings: Settings) -> None:
    columns = _own_columns(walk)
    shifts = _load(bias, 0, 0, columns, walk, settings.bias_type)
    for batch, row in own_rows(walk):
        totals = _load(sums, batch, row, columns, walk, settings.sums_type, ["f32"])
        for column, total, shift in zip(columns, totals, shifts, strict=True):
            _store(out, batch, row, column, walk, settings, function(total * settings.alpha + shift, row, column))


def finish_rows_with_extras(
    function: Function, sums: Stack, bias: Stack, out: Stack, walk: Walk, settings: Settings, extras: Extras
) -> None:
    columns, gated, absent = _own_columns(walk), extras.gated > 0, Uint32(len(TYPE_CODES))
    for batch, row in own_rows(walk):
        group = _group_of(row, extras)
        has_product = (extras.grouped == 0) | (group < extras.groups)
        terms = (
            _load(sums, batch, row, columns, walk, settings.sums_type, ["f32"]),
            _load(extras.gate_sums, batch, row, columns, walk, _either(gated, settings.sums_type, absent), ["f32"]),
            _load(bias, 0, group, columns, walk, _either(has_product, settings.bias_type, absent)),
            _load(extras.residual, batch, row, columns, walk, extras.residual_type),
        )
        for column, total, gate, shift, residual in zip(columns, *terms, strict=True):
            linear = total * settings.alpha + shift
            activated = function(_either(gated, gate * extras.gate_alpha, linear), row, column)
            value = _either(gated, activated * linear, activated)
            _store(out, batch, row, column, walk, settings, _either(has_product, value, Float32(0)) + residual)


def _functions(custom: Any) -> list[Function]:
    return [Fusion("f32", activation=one).activate for one in (ACTIVATION_CODES if custom is None else [custom])]


def _own_columns(walk: Walk) -> list[Uint32]:
    """Neighbouring threads take neighbouring columns, so accesses coalesce with no need for alignment."""
    first = threads.block_index(0) * walk.width * VECTOR + threads.thread_index() % walk.width
    return [first + walk.width * i for i in range(VECTOR)]


def _group_of(row: Uint32, extras: Extras) -> Uint32:
    """The first group that ends after the row, by bisection; or their count, if none does."""
    low, high = Variable(Uint32(0)), Variable(extras.groups)
    for _ in loop_while(lambda: low.value < high.value):
        middle = (low.value + high.value) // 2
        ends_after = memory.load_global(address(extras.offsets, 0, 0, middle), Int32)[0] > Int32(row)
        low.value, high.value = _either(ends_after, low.value, middle + 1), _either(ends_after, middle, high.value)
    return low.value


def _load(
    stack: Stack, batch: Any, row: Any, columns: list[Uint32], walk: Walk, code: Uint32, names: Any = TYPE_CODES
) -> list[Float32]:
    """Some elements of a row, if their type is one of `names`. A load that is not made gives zero."""
    values = []
    for column in columns:
        place, inside = address(stack, batch, row, column), column < walk.columns
        chosen = [(TYPES[name], inside & (code == TYPE_CODES.index(name))) for name in names]
        first, *others = (Float32(memory.load_global(place, kind, when=when)[0]) for kind, when in chosen)
        values.append(sum(others, first))
    return values


def _store(out: Stack, batch: Any, row: Any, column: Uint32, walk: Walk, settings: Settings, value: Float32) -> None:
    for code, name in enumerate(TYPE_CODES):
        chosen = (column < walk.columns) & (settings.out_type == code)
        memory.store_global(address(out, batch, row, column), [TYPES[name](value)], when=chosen)


def _either(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return type(chosen)(cutlass.select_(condition, chosen, otherwise))
