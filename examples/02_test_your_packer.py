"""You have a descriptor packer of your own, perhaps in C++. Test it against ours over the whole legal space.

Needs hypothesis: pip install ".[examples]"
"""

try:
    from hypothesis import find, given, settings
except ImportError:
    raise SystemExit("This example needs hypothesis: pip install hypothesis") from None

from descriptors import SmemDescriptor, Swizzle, strategies

SWIZZLE_CODES = {Swizzle.NONE: 0, Swizzle.B128_ATOM32: 1, Swizzle.B128: 2, Swizzle.B64: 4, Swizzle.B32: 6}
REPEATABLE = settings(derandomize=True, database=None)


def my_pack(d: SmemDescriptor, swizzle_shift: int = 61) -> int:
    offsets = d.start_address >> 4 | (d.leading_byte_offset >> 4) << 16 | (d.stride_byte_offset >> 4) << 32
    modes = 1 << 46 | d.base_offset << 49 | d.leading_absolute << 52
    return offsets | modes | SWIZZLE_CODES[d.swizzle] << swizzle_shift


@settings(REPEATABLE)
@given(strategies.smem_descriptors())
def test_my_pack(descriptor: SmemDescriptor) -> None:
    assert my_pack(descriptor) == descriptor.pack()


test_my_pack()
print("my_pack agrees with ours")

# Hopper keeps its swizzle one bit higher. Copy that by mistake, and hypothesis finds the simplest case that breaks.
broken = find(strategies.smem_descriptors(), lambda d: my_pack(d, swizzle_shift=62) != d.pack(), settings=REPEATABLE)
print("With Hopper's shift it fails on", broken)
