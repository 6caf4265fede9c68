"""Every form of `tcgen05.mma`, each with small-integer operands and its exact result."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from descriptors import (
    KINDS,
    InstructionDescriptor,
    SharedMemoryPlan,
    Swizzle,
    TileLayout,
    ZeroColumnMask,
    compress_sparse,
    element_type,
)
from tcgen05 import SharedTile, mma
from tests.tmem.forms import shift_rows
from tests.tmem.rig import Scene, random_cells
from tmem import AccumulatorLayout, ColumnPlan, MetadataLayout, OperandLayout, ScaleColumns


@dataclass(frozen=True)
class Multiply:
    """`steps` instructions along K, repeated once for each of `collectors`."""

    instruction: InstructionDescriptor
    a_in_tmem: bool = False
    swizzle: Swizzle = Swizzle.B128
    steps: int = 5
    feature: str = ""
    accumulate: bool = True
    disabled_lanes: int = 0
    scale_input: int = 0
    zero_columns: ZeroColumnMask | None = None
    shift_a: bool = False
    collectors: tuple = (None,)
    collector_buffer: int = 0
    every_warp = False

    @property
    def cta_group(self):
        return self.instruction.cta_group

    @property
    def row(self):
        name = "mma" + ".ws" * self.instruction.ws + ".sp" * self.instruction.sparse
        return f"mma, {self.feature}" if self.feature else f"{name}.kind::{self.instruction.kind}"

    @property
    def k(self):
        return self.steps * self.instruction.k

    @property
    def stored_k(self):
        return self.k // 2 if self.instruction.sparse else self.k

    @property
    def column_shift(self):
        return self.zero_columns.column_shift if self.zero_columns else 0

    def tiles(self):
        i, plan = self.instruction, SharedMemoryPlan()
        b_rows = i.n + self.column_shift + -self.column_shift % 8
        for name, rows, k in (("a", i.m, self.stored_k), ("b", b_rows, self.k)):
            dtype, bits, transposed = getattr(i, name), KINDS[i.kind].container_bits, getattr(i, f"transpose_{name}")
            swizzle = Swizzle.B128_ATOM32 if transposed and bits == 32 else self.swizzle
            width = swizzle.bytes * 8 // bits
            rows //= i.cta_group
            rows, k = (rows + -rows % width, k) if transposed else (rows, k + -k % width)
            padded = element_type(dtype).bits < bits
            plan.tile(name, TileLayout(rows, k, dtype, "mn" if transposed else "k", swizzle, padded=padded))
        return plan

    def columns(self):
        i, plan = self.instruction, ColumnPlan()
        plan.accumulator("d", i)
        if self.a_in_tmem:
            plan.add("a", self.steps * OperandLayout(i).columns, alignment=8)
        if i.sparse:
            plan.add("metadata", self.steps * MetadataLayout(i).columns + 1)
        for name in "ab" if i.block_scaled else "":
            plan.add(f"scale_{name}", ScaleColumns(i, name).columns(self.k))
        return plan

    def emit(self, shared, base):
        tiles = {region.name: SharedTile(region.layout, shared + region.offset) for region in self.tiles()}
        places = {item.name: base + item.offset for item in self.columns()}
        d, a = places.pop("d"), places.pop("a", tiles["a"])
        function = [[mma.ss, mma.ts], [mma.ws, mma.ws_ts]][self.instruction.ws][self.a_in_tmem]
        names = ("accumulate", "disabled_lanes", "scale_input", "zero_columns", "shift_a", "collector_buffer")
        options = {name: getattr(self, name) for name in names}
        for collector in self.collectors:
            function(self.instruction, d, a, tiles["b"], k=self.k, collector=collector, **places, **options)

    def scene(self, rng):
        i, plan = self.instruction, self.columns()
        a, b = integers(rng, i.a, (i.m, self.k)), integers(rng, i.b, (i.n + self.column_shift, self.k))
        images, stored = {}, a
        if i.sparse:
            a = prune(rng, a, i.kind)
            stored, codes = compress_sparse(a, i.kind)
            images["metadata"] = np.pad(MetadataLayout(i).image(codes), ((0, 0), (0, 0), (i.sparsity_selector, 0)))
        if self.a_in_tmem:
            images["a"] = OperandLayout(i).image(stored)
        factors = {"a": a.astype(float), "b": b.astype(float)}
        for name in "ab" if i.block_scaled else "":
            scales = 2.0 ** rng.integers(-1, 2, (len(factors[name]), self.steps * i.scales_per_row))
            images[f"scale_{name}"] = ScaleColumns(i, name).image(scales.astype(element_type(i.scale).numpy))
            factors[name] *= scales.repeat(self.k // scales.shape[1], axis=1)

        layout, old = AccumulatorLayout(i), 8 * rng.integers(-9, 10, (i.m, i.n))
        if i.saturate:
            old = rng.choice([-(2**31), 2**31 - 1], old.shape)
        d_cells = layout.cell(*np.indices(old.shape))
        cells = random_cells(rng, plan.used, i.cta_group)
        cells[d_cells] = bits_of(old, i.d)
        for name, image in images.items():
            cells[..., plan[name].offset :][..., : image.shape[2]] = image

        scene = Scene(cells, cells.copy(), self.shared_image(stored, b), np.full(cells.shape, 0xFFFFFFFF, np.uint32))
        scene.expected[d_cells] = bits_of(self.result(factors["a"], factors["b"], old), i.d)
        scene.defined_bits[d_cells] = 0xFFFF if i.d == "f16" else 0xFFFFFFFF
        disabled = np.array([self.disabled_lanes >> lane & 1 for lane in range(128 * i.cta_group)], bool).reshape(
            -1, 128
        )
        scene.expected[disabled] = cells[disabled]
        if self.shift_a:
            shift_rows(scene.expected[..., plan["a"].offset : plan["a"].end])
        return scene

    def result(self, a, b, old):
        i = self.instruction
        product = a @ b[self.column_shift :].T * (-1) ** (i.negate_a + i.negate_b)
        if self.zero_columns:
            product[:, self.zero_columns.zeroed(i)] = 0
        total = len(self.collectors) * product + self.accumulate * old / 2**self.scale_input
        return total.clip(-(2**31), 2**31 - 1) + 0.0  # the tensor core never gives -0

    def shared_image(self, a, b):
        plan = self.tiles()
        image = np.zeros((self.cta_group, plan.nbytes), np.uint8)
        for region, matrix in zip(plan, (a, b), strict=True):
            for cta, part in enumerate(np.split(matrix, self.cta_group)):
                tile = np.zeros((region.layout.rows, region.layout.k), matrix.dtype)
                tile[: len(part), : part.shape[1]] = part
                image[cta, region.offset :][: region.nbytes] = region.layout.image(tile)
        return image


def integers(rng, dtype, shape):
    low, high = {"u8": (0, 256), "s8": (-128, 128)}.get(dtype, (-3, 4))
    return rng.integers(low, high, shape).astype(np.float32).astype(element_type(dtype).numpy)


def prune(rng, a, kind):
    places, width = {32: (2, 1), 4: (4, 2)}.get(KINDS[kind].container_bits, (4, 1))
    kept = rng.random((len(a), a.shape[1] // (places * width), places)).argsort(axis=-1) < places // 2
    return (a.astype(np.float32) * kept.repeat(width, axis=-1).reshape(a.shape)).astype(a.dtype)


def bits_of(values, dtype):
    typed = values.astype(element_type(dtype).numpy)
    return typed.view(f"u{typed.itemsize}")


def of_kind(kind, a=None, b=None, d=None, **options):
    inputs, accumulators = list(KINDS[kind].inputs), list(KINDS[kind].accumulators)
    options = {"m": 128 * options.get("cta_group", 1), "n": 64} | options
    return InstructionDescriptor(kind, a=a or inputs[0], b=b or a or inputs[0], d=d or accumulators[-1], **options)


def opcodes():
    """Each kind, in each mode, dense and sparse, with A in either memory, at every M."""
    swizzles = itertools.cycle((Swizzle.B128, Swizzle.B64, Swizzle.NONE))
    for kind, (cta_group, ws) in itertools.product(KINDS.values(), ((1, False), (2, False), (1, True))):
        types = itertools.cycle(itertools.product(kind.inputs, repeat=2) if kind.name != "f16" else zip(kind.inputs))
        for sparse, a_in_tmem in itertools.product((False, True), repeat=2) if not (ws and kind.block_scaled) else ():
            for m in kind.shapes(cta_group, ws, sparse)[0]:
                instruction = of_kind(kind.name, *next(types), m=m, cta_group=cta_group, ws=ws, sparse=sparse)
                yield Multiply(instruction, a_in_tmem, next(swizzles), accumulate=a_in_tmem)


def operand_variants():
    for a, b in zip(KINDS["f8f6f4"].inputs, ["e2m1", "e3m2", "e4m3", "e2m3", "e5m2"], strict=True):
        yield from (
            Multiply(of_kind(kind, a, b), a_in_tmem) for kind in ("f8f6f4", "mxf8f6f4") for a_in_tmem in (False, True)
        )
    yield from (Multiply(of_kind(kind, d="f16"), feature="f16 accumulator", steps=2) for kind in ("f16", "f8f6f4"))
    for kind, swizzle in itertools.product(("f16", "f8f6f4"), (Swizzle.NONE, Swizzle.B32, Swizzle.B64, Swizzle.B128)):
        yield Multiply(of_kind(kind, n=256), swizzle=swizzle)
        yield Multiply(of_kind(kind, n=256, transpose_a=True, transpose_b=True), swizzle=swizzle, feature="MN-major")
    for kind, name in itertools.product(("tf32", "i8", "mxf8f6f4"), ("transpose_a", "transpose_b")):
        yield Multiply(of_kind(kind, **{name: True}), feature="" if kind == "i8" else "MN-major")
    for n in (24, 40, 56, 72):
        instruction = of_kind("f16", "bf16", m=64, n=n, transpose_b=True)
        yield Multiply(instruction, swizzle=Swizzle.NONE, steps=8, feature="MN-major")
    for n, cta_group in ((8, 1), (192, 1), (256, 2)):
        yield Multiply(of_kind("mxf4nvf4", n=n, cta_group=cta_group), steps=2)
    for block, cta_group, sparse in itertools.product((16, 32), (1, 2), (False, True)):
        yield Multiply(of_kind("mxf4nvf4", scale="ue8m0", scale_block=block, cta_group=cta_group, sparse=sparse))
    for kind, a_in_tmem in itertools.product(("mxf4", "mxf4nvf4"), (False, True)):
        yield Multiply(of_kind(kind, cta_group=2, k96=True), a_in_tmem, steps=8, feature="K = 96")
    yield Multiply(of_kind("f16", sparse=True, sparsity_selector=1))


def options():
    for kind, name in itertools.product(("f16", "mxf4"), ("negate_a", "negate_b")):
        yield Multiply(of_kind(kind, **{name: True}), feature="negation")
    yield Multiply(of_kind("i8", "s8", saturate=True), steps=1, feature="saturation")
    for cta_group, sparse, a_in_tmem in itertools.product((1, 2), (False, True), (False, True)):
        plain = Multiply(of_kind("f16", cta_group=cta_group, sparse=sparse), a_in_tmem, steps=2)
        lanes = 0x8000_0001_00FF_0000_0000_0000_F000_0002 | (0x1234 << 200 if cta_group == 2 else 0)
        yield replace(plain, disabled_lanes=lanes, feature="disable-output-lane")
        yield replace(plain, scale_input=3, feature="scale-input-d")
        yield replace(plain, steps=1, collectors=("fill", "use", "lastuse", "discard"), feature="collector")
        if a_in_tmem:
            yield replace(plain, steps=1, shift_a=True, feature="ashift")
    yield Multiply(of_kind("tf32"), scale_input=15, steps=1, disabled_lanes=1, feature="scale-input-d")
    yield Multiply(of_kind("mxf8f6f4"), steps=1, collectors=("fill", "lastuse"), feature="collector")
    for buffer in range(4):
        uses = ("fill", "use", "lastuse", "discard")
        yield Multiply(of_kind("f16", ws=True), steps=1, collectors=uses, collector_buffer=buffer, feature="collector")
    mask = ZeroColumnMask(3, 4, start_counts=(0, 1, 2, 1), skip_first=(True, True, False, False))
    for m, shift in ((128, 0), (64, 0), (32, 2)):
        instruction = of_kind("f16", m=m, ws=True, sparse=m == 64, max_shift=4 * shift)
        yield Multiply(instruction, zero_columns=replace(mask, column_shift=shift), feature="zero-column mask")


FORMS = list(dict.fromkeys([*opcodes(), *operand_variants(), *options()]))
