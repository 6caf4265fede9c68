"""`tcgen05.mma` and `tcgen05.commit`: D (+)= A @ B.T, with D in tensor memory.

A whole warp calls each function, and one lane issues the instructions; from a single thread, pass `elect=False`.
For a CTA pair, one CTA calls for both. MMAs are asynchronous: `commit` is the only way to learn that they have
finished, and until then their operands must not change.

An operand in shared memory is a `SharedTile`, which is checked against the instruction, or else a
`Tcgen05SmemDescriptor` or a 64-bit word. An operand in tensor memory is its 32-bit address.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack, get_args

from cutlass import Uint32, Uint64

import tmem
from descriptors import DescriptorError, Feature, InstructionDescriptor, ZeroColumnMask
from descriptors.errors import integer, one_of
from tcgen05.mma.emitter import CheckedMma, issue
from tcgen05.mma.operands import scale_operands, shared_operand, sparse_operands, tensor_operand
from tcgen05.ptx import convert, threads
from tmem import LANES, AccumulatorLayout
from tmem.inline import At, emit
from tmem.tracing import group_qualifier, require, tensor_address
from tmem.values import rank_mask, shared_address

__all__ = ["Options", "commit", "ss", "store_a", "ts", "ws", "ws_ts"]

Collector = Literal["fill", "use", "lastuse", "discard"]


class Options(TypedDict, total=False):
    """The keywords of `ss`, `ts`, `ws` and `ws_ts`."""

    accumulate: Any
    """Add to D (the default), or overwrite it. May be a run-time value."""
    k: int
    """How deep to multiply, as a multiple of `instruction.k`. Left out, it is one instruction."""
    metadata: Any
    """Where a sparse A's metadata is: see `tmem.MetadataLayout`."""
    scale_a: Any
    """Where a block-scaled MMA's scales are: see `tmem.ScaleColumns`."""
    scale_b: Any
    """As `scale_a`, for B."""
    disabled_lanes: int | Sequence[Any]
    """Lanes of D to leave as they are: one constant with a bit for each, or a 32-bit word for every 32."""
    scale_input: int
    """Divide the old D by 2 to this power, up to 15, before adding to it."""
    collector: Collector
    """Keep A (with `ws`, B) in the tensor core's collector buffer for the next MMA, or reuse it."""
    collector_buffer: int
    """Which of the four buffers for B."""
    shift_a: bool
    """Also shift A's rows in tensor memory, as `tmem.shift` does."""
    zero_columns: Any
    """A `ZeroColumnMask` or its word."""
    elect: bool
    """True, the default, if a whole warp calls. Pass False from a single thread."""


def ss(instruction: InstructionDescriptor, d: Any, a: Any, b: Any, **options: Unpack[Options]) -> None:
    """Multiply A and B, both in shared memory."""
    _multiply(instruction, d, a, b, options, a_in_tmem=False, weight_stationary=False)


def ts(instruction: InstructionDescriptor, d: Any, a: Any, b: Any, **options: Unpack[Options]) -> None:
    """Multiply A in tensor memory (see `tmem.OperandLayout`) and B in shared memory."""
    _multiply(instruction, d, a, b, options, a_in_tmem=True, weight_stationary=False)


def ws(instruction: InstructionDescriptor, d: Any, a: Any, b: Any, **options: Unpack[Options]) -> None:
    """The weight-stationary `ss`, for an instruction with `ws=True`."""
    _multiply(instruction, d, a, b, options, a_in_tmem=False, weight_stationary=True)


def ws_ts(instruction: InstructionDescriptor, d: Any, a: Any, b: Any, **options: Unpack[Options]) -> None:
    """The weight-stationary `ts`, for an instruction with `ws=True`."""
    _multiply(instruction, d, a, b, options, a_in_tmem=True, weight_stationary=True)


def store_a(instruction: InstructionDescriptor, a: Any, row: Sequence[Any]) -> None:
    """Four warps call: round each thread's `row` of fp32 values to A's type, and store it for `ts` to read at `a`.

    Each thread fills its own lane of tensor memory, so where a CTA has 128 rows, the thread of lane t gives row t.
    `tmem.OperandLayout` says how the elements are packed into columns. It completes at `tmem.wait_store`.
    """
    if not row or len(row) % instruction.stored_k:
        raise DescriptorError(f"the row has {len(row)} values, but it must fill whole instructions: pad it with zeros")
    columns = len(row) // instruction.stored_k * tmem.OperandLayout(instruction).columns
    own_lanes = tmem.for_warp(tensor_address("a", a, columns), threads.warp_index())
    tmem.store(own_lanes, convert.pack(str(instruction.a), row))


def commit(barrier: Any, *, cta_group: int = 1, multicast: Any = None, elect: bool = True) -> None:
    """Arrive once on `barrier` when every MMA, copy and shift that this warp has issued is complete.

    `multicast` has a bit for each CTA of the cluster whose copy of the barrier gets the arrival: 0b11 for a pair.
    """
    require()
    opcode = f"tcgen05.commit{group_qualifier(cta_group)}.mbarrier::arrive::one.shared::cluster"
    if multicast is None:
        emit(f"{opcode}.b64", At(shared_address(barrier)), elect=elect)
        return
    emit(f"{opcode}.multicast::cluster.b64", At(shared_address(barrier)), rank_mask(multicast), elect=elect)


def _multiply(
    instruction: InstructionDescriptor,
    d: Any,
    a: Any,
    b: Any,
    options: Options,
    a_in_tmem: bool,
    weight_stationary: bool,
) -> None:
    if not isinstance(instruction, InstructionDescriptor):
        raise TypeError(f"instruction must be an InstructionDescriptor, not {instruction!r}; `unpack` decodes a word")
    require(*instruction.features)
    if instruction.ws != weight_stationary:
        raise DescriptorError(
            f"the instruction has ws = {instruction.ws}: ws and ws_ts take ws = True, and ss and ts take ws = False"
        )
    _check_options(instruction, options, a_in_tmem)
    mmas = [_step(instruction, d, a, b, options, a_in_tmem, step) for step in range(_step_count(instruction, options))]
    issue(mmas, elect=options.get("elect", True))


def _step(
    instruction: InstructionDescriptor, d: Any, a: Any, b: Any, options: Options, a_in_tmem: bool, step: int
) -> CheckedMma:
    """Instruction number `step` along K. Only the first may overwrite or scale D."""
    zero_columns, column_shift = _zero_columns(instruction, options.get("zero_columns"))
    sparse_fields, metadata = sparse_operands(instruction, options.get("metadata"), step)
    scale_fields, scales = scale_operands(instruction, options.get("scale_a"), options.get("scale_b"), step)
    changes: dict[str, Any] = sparse_fields | scale_fields
    return CheckedMma(
        instruction.kind,
        instruction.cta_group,
        Uint32(replace(instruction, **changes).pack()),
        tensor_address("d", d, AccumulatorLayout(instruction).columns),
        tensor_operand(instruction, a, step) if a_in_tmem else shared_operand(instruction, "a", a, step),
        shared_operand(instruction, "b", b, step, column_shift),
        accumulate=options.get("accumulate", True) if step == 0 else True,
        ws=instruction.ws,
        metadata=metadata,
        scale_block=instruction.scale_block,
        scales=scales,
        disabled_lanes=_lane_words(instruction, options.get("disabled_lanes")),
        scale_input=_scale_input(options.get("scale_input", 0)) if step == 0 else 0,
        zero_columns=zero_columns,
        shift_a=options.get("shift_a", False),
        collector=_collector(instruction, options),
    )


def _check_options(instruction: InstructionDescriptor, options: Options, a_in_tmem: bool) -> None:
    """Refuse an option that this form of the instruction does not have."""
    plain = not instruction.ws and not instruction.block_scaled
    needs = {
        "disabled_lanes": (plain, "an instruction that is neither ws nor block-scaled"),
        "scale_input": (plain and instruction.kind in ("f16", "tf32"), "kind f16 or tf32, without ws"),
        "shift_a": (plain and a_in_tmem and instruction.m >= 128, "mma.ts with m = 128 or 256, and no block scaling"),
        "zero_columns": (instruction.ws, "an instruction with ws = True"),
        "collector_buffer": (instruction.ws and "collector" in options, "a ws instruction with a collector"),
    }
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"unknown option {name!r}; it must be {one_of(Options.__annotations__)}")
        allowed, form = needs.get(name, (True, ""))
        unset = value is None or (isinstance(value, int) and not value)
        if not allowed and not unset:
            raise DescriptorError(f"{name} needs {form}; leave it out")


def _step_count(instruction: InstructionDescriptor, options: Options) -> int:
    depth = integer("k", options.get("k", instruction.k))
    if depth <= 0 or depth % instruction.k:
        raise DescriptorError(f"k = {depth} must be a positive multiple of the instruction's own K, {instruction.k}")
    if depth > instruction.k and options.get("collector") not in (None, "discard"):
        raise DescriptorError(f"a collector holds one instruction's operand, so k must be {instruction.k}, not {depth}")
    return depth // instruction.k


def _collector(instruction: InstructionDescriptor, options: Options) -> str | None:
    use, buffer = options.get("collector"), options.get("collector_buffer", 0)
    if use is None:
        return None
    if use not in get_args(Collector):
        raise DescriptorError(f"collector must be {one_of(get_args(Collector))}, not {use!r}")
    if options.get("shift_a") and use in ("fill", "use"):
        raise DescriptorError(f"shift_a changes A, so collector must be lastuse or discard, not {use!r}")
    if integer("collector_buffer", buffer) not in range(4):
        raise DescriptorError(f"collector_buffer must be 0, 1, 2 or 3, not {buffer}")
    return f"b{buffer}::{use}" if instruction.ws else f"a::{use}"


def _lane_words(instruction: InstructionDescriptor, lanes: int | Sequence[Any] | None) -> list[Uint32]:
    count = LANES * instruction.cta_group
    if lanes is None or (isinstance(lanes, int) and not lanes):
        return []
    if isinstance(lanes, int) and 0 < lanes < 1 << count:
        return [Uint32(lanes >> low & 0xFFFFFFFF) for low in range(0, count, 32)]
    if isinstance(lanes, Sequence) and len(lanes) == count // 32:
        return [Uint32(word) for word in lanes]
    raise DescriptorError(
        f"disabled_lanes must be a constant of {count} bits or {count // 32} words "
        f"for cta_group = {instruction.cta_group}, not {lanes!r}"
    )


def _scale_input(exponent: int) -> int:
    if not 0 <= integer("scale_input", exponent) <= 15:
        raise DescriptorError(f"scale_input = {exponent} must be from 0 to 15: D is divided by 2 to that power")
    if exponent:
        require(Feature.MMA_SCALE_INPUT)
    return int(exponent)


def _zero_columns(instruction: InstructionDescriptor, mask: Any) -> tuple[Uint64 | None, int]:
    """The mask's word, and how many more rows of B it is known to read."""
    if mask is None or not instruction.ws:
        return None, 0
    if isinstance(mask, int):
        mask = ZeroColumnMask.unpack(mask)
    if not isinstance(mask, ZeroColumnMask):
        return Uint64(mask), 0
    mask.check(instruction)
    return Uint64(mask.pack()), mask.column_shift
