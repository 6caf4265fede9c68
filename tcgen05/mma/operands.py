"""Checks an MMA's operands against its instruction, and moves them along K from one instruction to the next."""

from dataclasses import replace
from typing import Any

from cutlass import Uint32, Uint64

from descriptors import KINDS, DescriptorError, InstructionDescriptor, Swizzle
from tcgen05.device_descriptors import pack_on_device
from tcgen05.tile import SharedTile
from tmem.operands import MetadataLayout, OperandLayout, ScaleColumns
from tmem.tracing import descriptor_word, require, tensor_address


def shared_operand(instruction: InstructionDescriptor, name: str, operand: Any, step: int, rows: int = 0) -> Uint64:
    """The descriptor of operand "a" or "b" for instruction number `step`. It reads `rows` more rows than usual."""
    if not isinstance(operand, SharedTile):
        if step:
            raise DescriptorError(
                f"k covers several instructions, but {name} is a bare descriptor, which does not say where its next "
                "slice is; pass a SharedTile, or make one call for each instruction"
            )
        return descriptor_word(name, operand)
    layout = operand.layout
    depth = instruction.stored_k if name == "a" else instruction.k
    rows += (instruction.m if name == "a" else instruction.n) // instruction.cta_group
    _check_type(instruction, name, operand)
    first_row, first_k = operand.origin[0], operand.origin[1] + step * depth
    if first_row + rows > layout.rows or first_k + depth > layout.k:
        raise DescriptorError(
            f"the MMA reads {name} up to row {first_row + rows} and k = {first_k + depth}, "
            f"but its tile is {layout.rows} x {layout.k}; use a larger tile or a smaller instruction"
        )
    left_in_panel = layout.panel_width - first_k % layout.panel_width
    if layout.major == "mn" or layout.swizzle is Swizzle.NONE or depth <= left_in_panel:
        return operand.descriptor(k=step * depth)
    if not instruction.k96 or layout.swizzle is not Swizzle.B128:
        raise DescriptorError(
            f"one instruction reads {depth} elements of {name} from k = {first_k}, which crosses the edge of a "
            f"{layout.swizzle} panel; use a wider swizzle, or start at a multiple of {depth}"
        )
    # 48 bytes do not divide a 128-byte line, so the descriptor also says where the rest of them are.
    split = replace(layout.descriptor(), leading_absolute=True)
    require(*split.features)
    start, rest = (operand.address + layout.offset(first_row, k) for k in (first_k, first_k + left_in_panel))
    return pack_on_device(split, start_address=start, leading_byte_offset=rest)


def tensor_operand(instruction: InstructionDescriptor, a: Any, step: int) -> Uint32:
    """The address of A in tensor memory for instruction number `step`."""
    columns = OperandLayout(instruction).columns
    return tensor_address("a", a, (step + 1) * columns) + Uint32(step * columns)


def sparse_operands(instruction: InstructionDescriptor, metadata: Any, step: int) -> tuple[dict[str, int], Any]:
    """The instruction's changed fields and the metadata's address, for instruction number `step`."""
    _given_when(instruction.sparse, "sparse = True", metadata=metadata)
    if not instruction.sparse:
        return {}, None
    column, selector = MetadataLayout(instruction).step(step)
    return {"sparsity_selector": selector}, tensor_address("metadata", metadata) + Uint32(column)


def scale_operands(
    instruction: InstructionDescriptor, scale_a: Any, scale_b: Any, step: int
) -> tuple[dict[str, int], tuple[Uint32, ...]]:
    """The instruction's changed fields and the two scale addresses, for instruction number `step`."""
    _given_when(instruction.block_scaled, "a block-scaled kind", scale_a=scale_a, scale_b=scale_b)
    if not instruction.block_scaled:
        return {}, ()
    fields, addresses = {}, []
    for name, place in (("a", scale_a), ("b", scale_b)):
        column, fields[f"scale_{name}_id"] = ScaleColumns(instruction, name).step(step)
        addresses.append(tensor_address(f"scale_{name}", place) + Uint32(column))
    return fields, tuple(addresses)


def _given_when(needed: bool, condition: str, **operands: Any) -> None:
    for name, operand in operands.items():
        if needed and operand is None:
            raise DescriptorError(f"an instruction with {condition} needs {name}, a tensor-memory address")
        if not needed and operand is not None:
            raise DescriptorError(f"{name} is only for an instruction with {condition}; leave it out")


def _check_type(instruction: InstructionDescriptor, name: str, tile: SharedTile) -> None:
    layout, dtype = tile.layout, getattr(instruction, name)
    if layout.dtype != dtype and (layout.dtype, dtype) != ("f32", "tf32"):
        raise DescriptorError(f"{name} is a tile of {layout.dtype}, but the instruction has {name} = {dtype!r}")
    if layout.container_bits != KINDS[instruction.kind].container_bits:
        raise DescriptorError(
            f"kind {instruction.kind} needs the {dtype} tile {name} to have padded = {not layout.padded}"
        )
    if (layout.major == "mn") != getattr(instruction, f"transpose_{name}"):
        raise DescriptorError(
            f"{name} is a tile with major = {layout.major!r}, "
            f"so the instruction needs transpose_{name} = {layout.major == 'mn'}"
        )
