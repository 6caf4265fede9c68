"""Every form of load, store, copy and shift, each with what it must do to tensor memory."""

import itertools
from dataclasses import dataclass

import numpy as np
from cutlass import Float32, Int32, Uint32

import tmem
from descriptors import InstructionDescriptor, ScaleLayout, Swizzle, TileLayout, element_type
from tcgen05 import SharedTile
from tests.tmem.rig import Scene, random_cells
from tmem import CopyShape, Fragment
from tmem.copy_shapes import COPY_FORMS
from tmem.fragments import SHAPES

REGISTER_TYPES = {"f32": Float32, "s32": Int32, "u32": Uint32}


def places(fragment, first_lane=0, first_column=0):
    """The lane and column of each register of each of the 128 threads."""
    thread, register = np.indices((128, fragment.registers))
    lane, column = fragment.cell(thread % 32, register)
    return thread // 32 * 32 + first_lane + lane, first_column + column


def read(cells, fragment, first_lane=0, first_column=0):
    lane, column = places(fragment, first_lane, first_column)
    return cells[lane, column] & 0xFFFF | cells[lane, column + 1] << 16 if fragment.packed else cells[lane, column]


def write(scene, registers, fragment, first_lane=0, first_column=0):
    lane, column = places(fragment, first_lane, first_column)
    if not fragment.packed:
        scene.expected[0, lane, column] = registers
        return
    scene.defined_bits = np.broadcast_to(np.uint32(scene.defined_bits), scene.cells.shape).copy()
    for half in range(2):  # the ISA does not say what becomes of each cell's upper half
        scene.expected[0, lane, column + half] = registers >> 16 * half
        scene.defined_bits[0, lane, column + half] = 0xFFFF


def blank_scene(rng, columns, cta_group=1):
    cells = random_cells(rng, columns, cta_group)
    return Scene(cells, cells.copy())


def take_registers(base, count):
    values = tmem.load(base, count=count, dtype=Uint32)
    tmem.wait_load()
    return values


def show_registers(base, values):
    tmem.wait_load()
    tmem.store(base, values)
    tmem.wait_store()


class WarpForm:
    cta_group = 1
    every_warp = True


@dataclass(frozen=True)
class Load(WarpForm):
    """Load a fragment, and put each thread's registers along its own lane."""

    fragment: Fragment
    first_lane: int = 0

    @property
    def row(self):
        return f"ld.{self.fragment.shape}"

    def emit(self, shared, base):
        f, place = self.fragment, base + tmem.address(self.first_lane)
        show_registers(base, tmem.load(place, f.shape, f.count, pack=f.packed, half_offset=f.half_offset))

    def scene(self, rng):
        scene = blank_scene(rng, self.fragment.columns)
        scene.expected[0, :, : self.fragment.registers] = read(scene.cells[0], self.fragment, self.first_lane)
        return scene


@dataclass(frozen=True)
class Store(WarpForm):
    """Take each thread's registers from its own lane, and store them as a fragment."""

    fragment: Fragment
    first_lane: int = 0

    @property
    def row(self):
        return f"st.{self.fragment.shape}"

    def emit(self, shared, base):
        f, place = self.fragment, base + tmem.address(self.first_lane)
        tmem.store(place, take_registers(base, f.registers), f.shape, unpack=f.packed, half_offset=f.half_offset)
        tmem.wait_store()

    def scene(self, rng):
        scene = blank_scene(rng, self.fragment.columns)
        write(scene, scene.cells[0, :, : self.fragment.registers], self.fragment, self.first_lane)
        return scene


@dataclass(frozen=True)
class LoadReduce(WarpForm):
    fragment: Fragment
    operation: str
    dtype: str
    absolute: bool = False
    propagate_nan: bool = False

    @property
    def row(self):
        return f"ld.red.{self.fragment.shape}"

    def emit(self, shared, base):
        values, reduced = tmem.load_reduce(
            base,
            self.operation,
            self.fragment.shape,
            self.fragment.count,
            dtype=REGISTER_TYPES[self.dtype],
            absolute=self.absolute,
            propagate_nan=self.propagate_nan,
        )
        show_registers(base, [*values, reduced])

    def scene(self, rng):
        cells = random_cells(rng, self.fragment.columns + 1)
        if self.dtype == "f32":
            cells[:] = rng.normal(size=cells.shape).astype(np.float32).view(np.uint32)
            cells[0, ::5, 1] = 0x7FFFFFFF  # the NaN that the GPU gives
        registers = read(cells[0], self.fragment)
        values = registers.view(element_type(self.dtype).numpy)
        reduce = getattr(np, self.operation if self.propagate_nan else f"nan{self.operation}")
        reduced = reduce(np.abs(values) if self.absolute else values, axis=1)
        expected = cells.copy()
        expected[0, :, : self.fragment.registers] = registers
        expected[0, :, self.fragment.registers] = np.where(np.isnan(reduced), 0x7FFFFFFF, reduced.view(np.uint32))
        return Scene(cells, expected)


@dataclass(frozen=True)
class Copy:
    shape: CopyShape
    cta_group: int
    swizzle: Swizzle
    dtype: str = "u8"
    every_warp = False
    FIRST_COLUMN, FIRST_K = 8, 32

    @property
    def row(self):
        return f"cp{self.shape.qualifiers}" if self.dtype == "u8" else "cp with decompression"

    @property
    def layout(self):
        return TileLayout(128, 128, self.dtype, "k", self.swizzle, padded=self.dtype != "u8")

    def emit(self, shared, base):
        decompress = {"u8": None, "e2m1": "b4x16_p64", "e3m2": "b6x16_p32"}[self.dtype]
        tmem.copy(
            base + self.FIRST_COLUMN,
            SharedTile(self.layout, shared).slice(k=self.FIRST_K),
            self.shape.shape,
            multicast=self.shape.multicast,
            decompress=decompress,
            cta_group=self.cta_group,
        )

    def scene(self, rng):
        scene, element = blank_scene(rng, 32, self.cta_group), element_type(self.dtype)
        codes = rng.integers(0, 1 << element.bits, (self.cta_group, 128, 128), np.uint8)
        scene.shared = np.stack([self.layout.image(tile.view(element.numpy)) for tile in codes])
        words = (codes[..., self.FIRST_K :] << (2 if self.dtype == "e2m1" else 0)).view(np.uint32)
        for lane, row in self.shape.source_rows().items():
            scene.expected[:, lane, self.FIRST_COLUMN :][:, : self.shape.columns] = words[:, row, : self.shape.columns]
        return scene


@dataclass(frozen=True)
class CopyScales:
    """Blocked scales arrive where `ScaleColumns` says that an MMA reads them."""

    cta_group: int
    row = "cp.32x128b.warpx4"
    every_warp = False
    LAYOUT = ScaleLayout(256, 12)

    @property
    def columns(self):
        instruction = InstructionDescriptor("mxf4", 128 * self.cta_group, 256, "e2m1", "e2m1", cta_group=self.cta_group)
        return tmem.ScaleColumns(instruction, "b")

    def emit(self, shared, base):
        tmem.copy_scales(base, shared, self.LAYOUT, self.columns)

    def scene(self, rng):
        scene, scales = blank_scene(rng, 32, self.cta_group), rng.integers(0, 256, (256, 12), np.uint8)
        scene.shared = np.stack([self.LAYOUT.to_blocked(scales).ravel()] * self.cta_group)
        scene.expected[..., :24] = self.columns.image(scales)
        return scene


@dataclass(frozen=True)
class Shift:
    cta_group: int
    row = "shift"
    every_warp = False

    def emit(self, shared, base):
        tmem.shift(base + 8, cta_group=self.cta_group)

    def scene(self, rng):
        scene = blank_scene(rng, 32, self.cta_group)
        shift_rows(scene.expected[..., 8:16])
        return scene


def shift_rows(cells):
    """Within each warp's lanes, every row but the last takes the next one's values."""
    for first in range(0, 128, 32):
        cells[:, first : first + 31] = cells[:, first + 1 : first + 32].copy()


def fragments():
    for (shape, row), packed in itertools.product(SHAPES.items(), (False, True)):
        for count in [*(1 << power for power in range(8) if row.registers << power <= 128), 7]:
            yield Fragment(shape, count, packed=packed), 16 if row.lanes == 16 and count in (2, 7) else 0
    yield Fragment("16x32bx2", 6, half_offset=40), 0


def reductions():
    counts = itertools.cycle((4, 8, 2, 16, 32, 64, 128))
    for shape, operation in itertools.product(("32x32b", "16x32bx2"), ("min", "max")):
        for options in [("s32",), ("u32",), *(("f32", *two) for two in itertools.product((False, True), repeat=2))]:
            yield LoadReduce(Fragment(shape, next(counts)), operation, *options)


def copies():
    swizzles = itertools.cycle((Swizzle.NONE, Swizzle.B32, Swizzle.B64, Swizzle.B128))
    for cta_group in (1, 2):
        for form, dtype in itertools.product(COPY_FORMS, ("u8", "e2m1", "e3m2")):
            yield Copy(CopyShape(*form), cta_group, next(swizzles), dtype)
        yield from (CopyScales(cta_group), Shift(cta_group))


FORMS = [*(kind(*item) for kind in (Load, Store) for item in fragments()), *reductions(), *copies()]
