"""A tensor core finds its operands through a 64-bit word, and its orders in a 32-bit one. Pack both, and read them.

`tcgen05 decode 0x4000404000010040` draws the first one bit by bit.
"""

from descriptors import DescriptorError, InstructionDescriptor, SmemDescriptor, Swizzle, TileLayout

# By hand: a K-major tile at shared address 0x400, whose groups of eight rows lie 1024 bytes apart.
by_hand = SmemDescriptor(start_address=0x400, leading_byte_offset=16, stride_byte_offset=1024, swizzle=Swizzle.B128)
print(f"{by_hand.pack():#018x} is {SmemDescriptor.unpack(by_hand.pack())}")

# Better: say what the tile is, and let the offsets follow.
tile = TileLayout(rows=128, k=64, dtype="bf16", major="k", swizzle=Swizzle.B128)
assert tile.descriptor(0x400) == by_hand
print("Each MMA reads 16 of K, starting", [tile.offset(k=k) for k in range(0, 64, 16)], "bytes in")

instruction = InstructionDescriptor("f16", m=128, n=256, a="bf16", b="bf16", d="f32")
assert InstructionDescriptor.unpack(instruction.pack(), "f16") == instruction
print(f"{instruction.pack():#010x} is a {instruction.m} x {instruction.n} x {instruction.k} MMA")

# The hardware would drop this stride's low bits, and silently read the wrong rows.
try:
    SmemDescriptor(0x400, 16, 1000, Swizzle.B128)
except DescriptorError as error:
    print("Refused:", error)
else:
    raise AssertionError("a stride that the field cannot hold was accepted")
