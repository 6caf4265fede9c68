"""Generated cases of TMA, wgmma, mma.sync, matrix moves and atomics. Each is drawn from its own name."""

from itertools import product

import numpy as np

from descriptors import Swizzle, TensorMap, WgmmaDescriptor, element_type
from tests.tcgen05.sim.instructions.rig import Case, Draw, vector
from tests.tcgen05.sim.instructions.scalar_cases import bits, draw_operand

SWIZZLES = (Swizzle.NONE, Swizzle.B32, Swizzle.B64, Swizzle.B128)
NO_REGISTERS = np.zeros((1, 128), np.uint32)
WAIT = "{ spin: mbarrier.try_wait.parity.shared.b64 %p0, [%bar], 0; @!%p0 bra spin; }"


def values(draw, type_, *shape):
    """Finite elements of a PTX type, as bytes."""
    dtype = element_type(type_).numpy
    if type_[0] in "su":
        return draw.words(*shape).astype(dtype).view(np.uint8)
    return draw.floats(dtype, *shape, spread=2 if dtype.itemsize == 1 else 4).view(np.uint8)


def registers(draw, type_, count, threads):
    return values(draw, type_, count, threads * 32 // element_type(type_).bits).view(np.uint32)


def tma_case(name):
    """`load`, `store` or a reduction, then a type; the box may hang over any edge."""
    draw, (operation, type_, _) = Draw(name), name.split()[1:]
    size, rank, swizzle = element_type(type_).bits // 8, draw.integers(1, 6), draw.choice(SWIZZLES)
    row = draw.choice((16, 48, 128) if swizzle is Swizzle.NONE else (swizzle.bytes, swizzle.bytes, 16)) // size
    box = [*(draw.integers(1, 13 if rank <= 3 else 4) for _ in range(rank - 1)), row]
    shape = [draw.integers(1, 2 * extent + 2) for extent in box]
    loads = operation == "load"
    start = [draw.integers(-2 * loads, max(1, extent - part + 3)) for extent, part in zip(shape, box, strict=True)]
    start[-1] = start[-1] * size // 16 * 16 // size
    options = {"box": box, "swizzle": swizzle, "dtype": type_}
    if draw.integers(0, 3) == 0:
        options["element_strides"] = (*(draw.integers(1, 4) for _ in range(rank - 1)), 1)
    if loads and type_[0] not in "su" and draw.integers(0, 2):
        options["oob_fill"] = "nan"
    padded = (*shape[:-1], shape[-1] + -shape[-1] % 16)
    tensor = values(draw, type_, *padded).view(element_type(type_).numpy)
    tensor_map = TensorMap.for_array(tensor[..., : shape[-1]], **options)

    tile, place = f"[%smem+{128 * draw.integers(0, 8)}]", f"[%map, {{{', '.join(map(str, reversed(start)))}}}]"
    if loads:
        body = f"""@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {tensor_map.box_bytes};
        @%first cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes
            {tile}, {place}, [%bar];
        {WAIT}"""
    else:
        body = store_box(operation, rank, place, tile)
    image = values(draw, type_, (tensor_map.shared_bytes // 1024 + 3) * 1024 // size)
    return Case(body, NO_REGISTERS, image=image, tensor=tensor, map_options={**options, "width": shape[-1]})


def ragged_row_case(name):
    """A box that covers the end of rows whose length is not a multiple of 16 bytes, with padding after them."""
    draw, (_, operation, type_, *sizes) = Draw(name), name.split()
    (*outer, width), dtype = map(int, sizes), element_type(type_).numpy
    box = [*[4] * len(outer), 64 // dtype.itemsize]
    tensor = values(draw, type_, *outer, 64).view(dtype)
    place = f"[%map, {{{', '.join('0' * len(box))}}}]"
    options = {"box": box, "swizzle": draw.choice((Swizzle.NONE, Swizzle.B64)), "width": width}
    image = values(draw, type_, 2048 // dtype.itemsize)
    return Case(store_box(operation, len(box), place, "[%smem]"), NO_REGISTERS, 0, image, tensor, options)


def store_box(operation, rank, place, tile):
    opcode = f"async.bulk.tensor.{rank}d.global.shared::cta"
    opcode = f"cp.{opcode}" if operation == "store" else f"cp.reduce.{opcode}.{operation}"
    return f"@%first {opcode}.bulk_group {place}, {tile}; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def metadata(draw, type_, threads):
    legal = np.array((4, 14) if type_ == "tf32" else (4, 8, 12, 9, 13, 14), np.uint32)
    nibbles = legal[draw.integers(0, len(legal), 8, threads)] << 4 * np.arange(8, dtype=np.uint32)[:, None]
    return nibbles.sum(0, dtype=np.uint32)[None]


def wgmma_case(name):
    """Any N, swizzle, major order and offsets, over an image that is full of numbers."""
    draw, (opcode, d_type, a_type, b_type, _) = Draw(name), name.split()
    width, sparse, half = element_type(a_type).bits, opcode.endswith("sp"), 32 * 1024
    n = draw.choice((8, 16, 24, 32, 48, 128, 224)) if d_type == "s32" else 8 * draw.integers(1, 33)
    count, from_registers = n // (4 if d_type == "f16" else 2), draw.integers(0, 3) == 0

    def descriptor(register, base):
        swizzle = draw.choice(SWIZZLES)
        start = base + 1024 * draw.integers(0, 2) + (32 * draw.integers(0, 3) if swizzle is Swizzle.B128 else 0)
        offsets = [min(swizzle.alignment * draw.integers(1, 3), 512) for _ in range(2)]
        transposed = width == 16 and start % 1024 == 0 and draw.integers(0, 2)
        word = WgmmaDescriptor(start, *offsets, swizzle).pack()
        return f"shr.u32 %r0, %smem, 4; cvt.u64.u32 {register}, %r0; add.u64 {register}, {register}, {word};", int(
            transposed
        )

    (set_a, transpose_a), (set_b, transpose_b) = descriptor("%q1", 0), descriptor("%q2", half)
    operands = [vector("d", count), vector("a", 4, count) if from_registers else "%q1", "%q2"]
    operands += [f"%a{count + 4}", draw.integers(0, 2) if width > 8 else 0] if sparse else []
    operands += [int(draw.integers(0, 4) > 0)] + ([] if d_type == "s32" else [draw.choice((1, -1)) for _ in "ab"])
    operands += [transpose_a, transpose_b][from_registers:] if width == 16 else []
    shape = f"m64n{n}k{256 // width * (1 + sparse)}"
    body = f"""{" ".join(f"mov.b32 %d{i}, %a{i};" for i in range(count))} {set_a} {set_b}
    wgmma.fence.sync.aligned;
    wgmma.mma_async{".sp" * sparse}.sync.aligned.{shape}.{d_type}.{a_type}.{b_type} {", ".join(map(str, operands))};
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    inputs = [registers(draw, d_type, count, 128), registers(draw, a_type, 4, 128), metadata(draw, a_type, 128)]
    image = np.concatenate([values(draw, type_, half * 8 // width) for type_ in (a_type, b_type)])
    return Case(body, np.concatenate(inputs), count, image)


def mma_case(name):
    draw, (opcode, shape, d_type, type_) = Draw(name), name.split()
    m, k, sparse = int(shape[1:].split("n")[0]), int(shape.split("k")[1]), opcode.endswith("sp")
    width = 4 if type_ == "s4" else element_type(type_).bits
    stored = "s8" if type_ == "s4" else type_
    a, b, c = m * k * width // 1024 // (1 + sparse), k * width // 128, m // (8 if d_type == "f16" else 4)
    inputs = [registers(draw, stored, a + b, 128), registers(draw, d_type, c, 128), metadata(draw, type_, 128)]
    if type_ == "e5m2":  # exponents far apart, to show in what order the products are summed
        inputs[0] = draw.floats(element_type(type_).numpy, a + b, 512, spread=12).view(np.uint32)
    operands = [vector("d", c), vector("a", a), vector("a", b, a), vector("a", c, a + b)]
    operands += [f"%a{a + b + c}", "0" if (width, k) == (8, 64) else "1"] if sparse else []
    opcode = f"mma{'.sp::ordered_metadata' * sparse}.sync.aligned.{shape}.row.col.{d_type}.{type_}.{type_}.{d_type}"
    return Case(f"{opcode} {', '.join(operands)};", np.concatenate(inputs), c)


def matrix_move_case(name):
    draw, (opcode, options) = Draw(name), name.split()
    count, opcode = int(options[1]), f"{opcode}.sync.aligned.m8n8.{options}.shared.b16"
    rows = np.argsort(draw.words(128), kind="stable").astype(np.uint32)[None] * 16
    inputs, image = np.concatenate([rows, registers(draw, "u32", 4, 128)]), values(draw, "u8", 2048)
    operands = f"{vector('d', count)}, [%r0]" if name.startswith("ld") else f"[%r0], {vector('a', count, 1)}"
    return Case(f"add.u32 %r0, %smem, %a0; {opcode} {operands};", inputs, count * name.startswith("ld"), image)


def atomic_case(name):
    """Each thread updates a word of its own, in shared or in global memory."""
    draw, (_, space, operation) = Draw(name), name.split()
    kind = operation.split(".")[-1]
    assert bits(kind) == 32
    old, operand = (draw_operand(draw, kind).astype(np.uint32)[None] for _ in range(2))
    if space == "global":
        place = "st.global.b32 [%out+4096], %a0; add.u64 %q1, %out, 4096;", "[%q1]"
    else:
        place = "shl.b32 %r0, %t, 2; add.u32 %r0, %r0, %smem;", "[%r0]"
    operands = "%a1, %t" if operation.startswith("cas") else "%a1"
    body = f"{place[0]} atom.{space}.{operation} %d0, {place[1]}, {operands}; ld.{space}.b32 %d1, {place[1]};"
    return Case(body, np.concatenate([old, operand]), 2, old.ravel().view(np.uint8), block=1024)


_TMA = [
    *(f"load {type_}" for type_ in ("u8", "f16", "bf16", "f32", "tf32", "f64") * 2),
    *(f"store {type_}" for type_ in ("u8", "f16", "f32", "u64")),
    *("add f32", "add bf16", "add f16", "add s32", "min f16", "max s32", "xor u32", "inc u32"),
]
_WGMMA = [
    *("f32 f16 f16", "f16 f16 f16", "f32 bf16 bf16", "f32 tf32 tf32"),
    *("f32 e4m3 e5m2", "f16 e4m3 e4m3", "s32 s8 u8"),
]
_MMA = [
    *("m16n8k16 f32 f16", "m16n8k16 f16 f16", "m16n8k16 f32 bf16", "m16n8k8 f32 tf32", "m16n8k32 s32 s8"),
    *("m16n8k8 f32 f16", "m16n8k4 f32 tf32", "m16n8k16 s32 u8", "m8n8k16 s32 s8", "m16n8k64 s32 s4"),
    *("m16n8k32 f32 e4m3", "m16n8k32 f32 e5m2", "m16n8k16 f32 e4m3", "m16n8k32 f16 e4m3"),
]
_SPARSE_MMA = [*_MMA[:5], "m16n8k32 f32 bf16", "m16n8k16 f32 tf32", "m16n8k64 s32 s8"]
_ATOMICS = (
    *("add.u32", "min.s32", "max.u32", "inc.u32", "dec.u32", "and.b32", "exch.b32", "cas.b32"),
    *("add.f32", "add.noftz.f16x2", "add.noftz.bf16x2"),
)
_RAGGED = product(
    ("store u8", "store bf16", "store f32", "add bf16", "add f32"), ("5", "1 5", "3 13", "9 3", "2 3 5", "1 3 9")
)
BUILDERS = {
    **dict.fromkeys((f"ragged {how} {shape}" for how, shape in _RAGGED), ragged_row_case),
    **dict.fromkeys((f"tma {row} {n}" for n, row in enumerate(_TMA * 4)), tma_case),
    **dict.fromkeys((f"wgmma {row} {n}" for row, n in product(_WGMMA, range(10))), wgmma_case),
    **dict.fromkeys((f"wgmma.sp {row} {n}" for row, n in product(_WGMMA, range(8))), wgmma_case),
    **dict.fromkeys([*(f"mma {row}" for row in _MMA), *(f"mma.sp {row}" for row in _SPARSE_MMA)], mma_case),
    **dict.fromkeys(
        (f"{way}matrix x{n}{trans}" for way, n, trans in product(("ld", "st"), "124", ("", ".trans"))), matrix_move_case
    ),
    **dict.fromkeys((f"atom {space} {row}" for space, row in product(("shared", "global"), _ATOMICS)), atomic_case),
}
