"""Raw arguments for `cuTensorMapEncodeTiled`, on and around the edge of each of its rules."""

import random

from descriptors import DescriptorError, Swizzle, TensorMap

# In the order of the driver's enumerations, with each type's bits in global memory.
TYPES = [
    *[("u8", 8), ("u16", 16), ("u32", 32), ("s32", 32), ("u64", 64), ("s64", 64), ("f16", 16), ("f32", 32)],
    *[("f64", 64), ("bf16", 16), ("f32.ftz", 32), ("tf32", 32), ("tf32.ftz", 32)],
    *[("b4x16", 4), ("b4x16_p64", 4), ("b6x16_p32", 6)],
]
SWIZZLES = [Swizzle.NONE, Swizzle.B32, Swizzle.B64, Swizzle.B128, Swizzle.B128_ATOM32]


def generate(count, seed=0):
    rng = random.Random(seed)
    return [_case(rng) for _ in range(count)]


def _case(rng):
    def mostly(usual, *edges, chance=0.04):
        return rng.choice(edges) if rng.random() < chance else usual

    data_type = mostly(rng.randrange(13), 13, 14, 15, chance=0.06)
    bits = TYPES[data_type][1]
    rank = rng.randint(1, 5)
    interleave = mostly(0, 1, 2, chance=0.2)
    swizzle = mostly(1 if interleave == 2 else rng.randrange(4), 0, 2, 3, 4, chance=0.1)
    address = 0x7F00_0000_0000 + 256 * rng.randrange(1 << 20) + mostly(0, 1, 8, 16, 32, 48, chance=0.1)
    address = mostly(address, 0, 1 << 48, (1 << 57) - 256, 1 << 57, 1 << 63)
    sizes = [
        mostly(rng.randint(1, 1 << rng.randint(0, 14 // rank + 3)), 0, 1 << 32, (1 << 32) + 1) for _ in range(rank)
    ]
    sizes[0] = mostly(sizes[0], 128, 256, chance=0.8 if bits < 8 else 0)
    strides, dense = [], sizes[0] * bits // 8
    for size in sizes[1:]:
        dense = min(dense + -dense % 32, 1 << 39)
        strides.append(mostly(dense, 0, 16, dense + 8, dense + 16, 2 * dense, (1 << 40) - 32, 1 << 40, chance=0.12))
        dense *= size
    span = rng.choice([16, 64, 256]) if swizzle == 0 else SWIZZLES[swizzle].bytes
    inner = 128 if data_type > 13 else min(rng.choice([16, span, span]) * 8 // bits, 256)
    box = [mostly(inner, 0, 1, inner // 2, inner + 1, 2 * inner, 3 * inner // 2, 256, 257, chance=0.15)]
    box += [mostly(rng.randint(1, 1 << rng.randint(0, 8)), 0, 256, 257) for _ in range(rank - 1)]
    if rank == 3 and rng.random() < 0.3:  # a box about as large as shared memory
        box[1] = rng.randint(32, 256)
        box[2] = max(1, min(256, rng.randint(220_000, 240_000) * 8 // (bits * max(box[0], 1) * box[1])))
    steps = [mostly(1, 0, 2, 2, 3, 3, 4, 8, 8, 9, chance=0.12) for _ in range(rank)]
    modes = interleave, swizzle, rng.randrange(4), mostly(0, 1, chance=0.2)
    return data_type, rank, address, tuple(sizes), tuple(strides), tuple(box), tuple(steps), *modes


def our_map(arguments, arch):
    """The `TensorMap` for the driver's arguments, or None if we refuse them."""
    data_type, _, address, sizes, strides, box, steps, interleave, swizzle, promotion, fill = arguments
    dtype, bits = TYPES[data_type]
    try:
        tensor_map = TensorMap(
            address,
            dtype,
            sizes[::-1],
            (*strides[::-1], bits // 8),
            box[::-1],
            SWIZZLES[swizzle],
            element_strides=steps[::-1],
            interleave=16 * interleave,
            l2_promotion=[0, 64, 128, 256][promotion],
            oob_fill=["zero", "nan"][fill],
        )
        tensor_map.check(arch)
    except DescriptorError:
        return None
    return tensor_map
