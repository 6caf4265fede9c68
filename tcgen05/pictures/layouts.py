"""Pictures of a tile in shared memory, a load's fragment, and an accumulator in tensor memory."""

import numpy as np

from descriptors import DescriptorError, TileLayout
from tcgen05.pictures.grid import Cell, Grid
from tmem import LANES, AccumulatorLayout, Fragment

_LINE_BYTES, _CHUNK_BYTES = 128, 16
_BAND = 16  # lanes: no accumulator layout changes within so many
_LARGEST_TILE = 2**20  # bytes: several times the shared memory of any SM


def tile_picture(layout: TileLayout, lines: int) -> Grid:
    """The first `lines` 128-byte lines of the tile, as they lie across the banks."""
    if layout.nbytes > _LARGEST_TILE:
        raise DescriptorError(
            f"a tile of {layout.rows} x {layout.k} has {layout.nbytes} bytes, far more than an SM's shared memory, and "
            f"at most {_LARGEST_TILE} are drawn: use fewer rows or a smaller k"
        )
    per_chunk = _CHUNK_BYTES * 8 // layout.container_bits
    row_step, k_step = (1, per_chunk) if layout.major == "k" else (per_chunk, 1)
    rows, ks = np.meshgrid(np.arange(0, layout.rows, row_step), np.arange(0, layout.k, k_step))
    chunks = {
        int(byte): Cell(f"{row},{k}", int(k if layout.major == "k" else row) // per_chunk)
        for byte, row, k in zip(layout.byte_of(rows, ks).flat, rows.flat, ks.flat, strict=True)
    }
    shown = min(layout.nbytes, lines * _LINE_BYTES)
    offsets = range(0, _LINE_BYTES, _CHUNK_BYTES)
    notes = [
        f"{layout.rows} x {layout.k} {layout.dtype}, {layout.major.upper()}-major, {layout.swizzle}: "
        f"{layout.nbytes} bytes, aligned to {layout.alignment}",
        f"TMA: {len(layout.boxes)} x box {layout.box}",
        *_descriptor_notes(layout),
        f"The first {shown} bytes. A cell is 16 bytes, labelled with the row,k of its first element.",
    ]
    grid = {
        f"{line:#06x}": [chunks.get(line + offset, Cell("")) for offset in offsets]
        for line in range(0, shown, _LINE_BYTES)
    }
    return Grid(notes, "byte", [f"+{offset}" for offset in offsets], grid)


def fragment_picture(fragment: Fragment) -> Grid:
    """The thread and register that hold each cell."""
    grid = [[Cell(".")] * fragment.columns for _ in range(fragment.lanes)]
    for thread, register in np.ndindex(32, fragment.registers):
        lane, column = fragment.cell(thread, register)
        for step, half in enumerate(("lo", "hi") if fragment.packed else ("",)):
            grid[lane][column + step] = Cell(f"t{thread}:r{register}{half}", thread)
    notes = [
        f"tcgen05.ld and tcgen05.st, {fragment.count} x {fragment.shape}{', packed' if fragment.packed else ''}: "
        f"{fragment.registers} registers a thread",
        "A cell is 32 bits of tensor memory, labelled thread:register.",
    ]
    rows = {str(lane): cells for lane, cells in enumerate(grid)}
    return Grid(notes, "lane", [str(column) for column in range(fragment.columns)], rows)


def accumulator_picture(layout: AccumulatorLayout) -> Grid:
    """The part of D in each 16 lanes of each CTA."""
    instruction = layout.instruction
    rows = {}
    for lane in range(0, LANES, _BAND):
        cells = []
        for cta in range(instruction.cta_group):
            row, column = layout.element(lane, 0, cta)
            used = layout.cell(row, column) == (cta, lane, 0)
            part = f" D[{row}:{row + _BAND}, {column}:{column + layout.columns}] "
            cells.append(Cell(part, row // _BAND) if used else Cell("unused"))
        rows[f"warp {lane // 32}, {lane:3}-{lane + _BAND - 1:3}"] = cells
    notes = [
        f"{instruction.m} x {instruction.n} accumulator, cta_group {instruction.cta_group}"
        f"{', ws' if instruction.ws else ''}{', sparse' if instruction.sparse else ''}: data-path layout {layout.name}",
        f"It takes {layout.columns} columns. Rows of D run down the lanes, and its columns along the columns.",
    ]
    return Grid(notes, "lanes", [f"CTA {cta}" for cta in range(instruction.cta_group)], rows)


def _descriptor_notes(layout: TileLayout) -> list[str]:
    try:
        descriptor = layout.descriptor()
    except DescriptorError as error:
        return [f"No descriptor: {error}"]
    steps = ", ".join(str(layout.offset(k=k)) for k in range(0, layout.k, layout.mma_k))
    return [
        f"Descriptor at address 0: {descriptor.pack():#018x} "
        f"(LBO {descriptor.leading_byte_offset}, SBO {descriptor.stride_byte_offset})",
        f"Bytes to add for each K = {layout.mma_k}: {steps}",
    ]
