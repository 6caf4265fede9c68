"""TileLang's names and argument order (`tilelang.contrib.cutedsl.gemm_tcgen05`), over our emitters.

A whole warp calls each function except `initialize_tcgen05_descriptor`, which works for a single thread too.
MMAs, copies and commits elect their own lane. Loads and stores wait for their own completion.
"""

from collections.abc import Callable, Sequence
from typing import Any

from cutlass import Int32, Integer, Uint32, cute

import tmem
from descriptors import KINDS, DescriptorError, Feature, InstructionDescriptor, ScaleLayout, SmemDescriptor, Swizzle
from descriptors.errors import one_of
from tcgen05 import mma
from tcgen05.device_descriptors import Tcgen05SmemDescriptor, insert_fields, pack_on_device, stored_start
from tcgen05.mma.emitter import CheckedMma, issue
from tmem.fences import fence_after_thread_sync, fence_before_thread_sync
from tmem.inline import At, Out, emit
from tmem.tracing import descriptor_word, require, tensor_address
from tmem.values import shared_address

_FP4_NAMES = ("e2m1", "float4_e2m1fn")
_KINDS = {
    **dict.fromkeys(("fp16", "bf16", "float16", "bfloat16"), "f16"),
    **dict.fromkeys(("tf32", "float32"), "tf32"),
    **dict.fromkeys(("s8", "u8", "int8", "uint8"), "i8"),
    **dict.fromkeys(("e4m3", "e5m2", "float8_e4m3", "float8_e4m3fn", "float8_e5m2"), "f8f6f4"),
    **dict.fromkeys((*_FP4_NAMES, "float4_e2m1_unpacked", "e2m3", "e3m2"), "f8f6f4"),
}
_SCALED_KINDS = {name: "mxf8f6f4" for name, kind in _KINDS.items() if kind == "f8f6f4"} | {
    name: name for name, kind in KINDS.items() if kind.block_scaled
}

tcgen05_before_thread_sync = fence_before_thread_sync
"""TileLang's name for `fence_before_thread_sync`."""
tcgen05_after_thread_sync = fence_after_thread_sync
"""TileLang's name for `fence_after_thread_sync`."""


def initialize_tcgen05_descriptor(
    desc: Tcgen05SmemDescriptor,
    start_address: Any,
    leading_byte_offset: Any,
    stride_byte_offset: Any,
    base_offset: Any,
    leading_abs: Any,
    swizzle_mode: Any,
) -> None:
    """Fill `desc` in place. Both offsets are in 16-byte units, and `swizzle_mode` is the raw code."""
    layout = SmemDescriptor.LAYOUT
    codes = layout["swizzle"].codes or {}
    if isinstance(swizzle_mode, int) and swizzle_mode not in codes.values():
        legal = one_of(f"{code} ({swizzle})" for swizzle, code in codes.items())
        raise DescriptorError(f"swizzle_mode must be {legal}, not {swizzle_mode}")
    stored = {
        "start_address": stored_start(start_address),
        "leading_byte_offset": leading_byte_offset,
        "stride_byte_offset": stride_byte_offset,
        "base_offset": base_offset,
        "leading_absolute": leading_abs,
        "swizzle": swizzle_mode,
    }
    desc.word = insert_fields(layout, SmemDescriptor(0, 0, 0, Swizzle.NONE).pack(), stored)


def tcgen05mma_ss(
    kind_dtype: str,
    desc_a: Any,
    desc_b: Any,
    tmem_c: Any,
    desc_val: Any,
    scale_out: Any,
    mask0: Any,
    mask1: Any,
    mask2: Any,
    mask3: Any,
    use_2cta: bool = False,
) -> None:
    """An MMA from shared memory. A mask bit disables a lane; for a pair, that lane of both CTAs."""
    a, lanes = descriptor_word("desc_a", desc_a), _lanes((mask0, mask1, mask2, mask3), use_2cta)
    _issue(_kind(kind_dtype, _KINDS), a, desc_b, tmem_c, desc_val, scale_out, use_2cta, disabled_lanes=lanes)


def tcgen05mma_ts(
    kind_dtype: str,
    tmem_a: Any,
    desc_b: Any,
    tmem_c: Any,
    desc_val: Any,
    scale_out: Any,
    mask0: Any,
    mask1: Any,
    mask2: Any,
    mask3: Any,
    use_2cta: bool = False,
) -> None:
    """As `tcgen05mma_ss`, with A in tensor memory."""
    a, lanes = _address("tmem_a", tmem_a), _lanes((mask0, mask1, mask2, mask3), use_2cta)
    _issue(_kind(kind_dtype, _KINDS), a, desc_b, tmem_c, desc_val, scale_out, use_2cta, disabled_lanes=lanes)


def tcgen05mma_ws_ss(kind_dtype: str, desc_a: Any, desc_b: Any, tmem_c: Any, desc_val: Any, scale_out: Any) -> None:
    """A weight-stationary MMA from shared memory."""
    a = descriptor_word("desc_a", desc_a)
    _issue(_kind(kind_dtype, _KINDS), a, desc_b, tmem_c, desc_val, scale_out, use_2cta=False, ws=True)


def tcgen05mma_blockscaled_ss(
    kind_dtype: str,
    desc_a: Any,
    desc_b: Any,
    tmem_c: Any,
    desc_val: Any,
    scale_out: Any,
    tmem_sfa: Any,
    tmem_sfb: Any,
    use_2cta: bool = False,
) -> None:
    """A block-scaled MMA from shared memory.

    An element type means kind mxf8f6f4, unless it is e2m1 and a constant `desc_val` has the FP4 kinds' type code.
    `kind_dtype` may also name the kind: "mxf4" has a scale for every 32 elements, and "mxf4nvf4" for every 16.
    """
    kind, word = _kind(kind_dtype, _SCALED_KINDS), _constant(desc_val)
    fp4 = KINDS["mxf4nvf4"].layout
    if (
        kind_dtype in _FP4_NAMES
        and word is not None
        and fp4["a"].read(word).value == fp4["b"].read(word).value == "e2m1"
    ):
        kind = "mxf4nvf4" if fp4["scale"].read(word).value == "ue4m3" else "mxf4"
    scales = _address("tmem_sfa", tmem_sfa), _address("tmem_sfb", tmem_sfb)
    a, block = descriptor_word("desc_a", desc_a), 16 if kind == "mxf4nvf4" else 32
    _issue(kind, a, desc_b, tmem_c, desc_val, scale_out, use_2cta, scales=scales, scale_block=block)


def tcgen05_mma_arrive(mbar_ptr: Any, use_2cta: bool = False) -> None:
    """Commit. For a pair, the arrival goes to both of its CTAs, wherever in the cluster they are."""
    if use_2cta:
        rank = Uint32(cute.arch.block_idx_in_cluster())
        mma.commit(mbar_ptr, cta_group=2, multicast=Uint32(0b11) << (rank & Uint32(0xE)))
    else:
        mma.commit(mbar_ptr)


def tmem_allocate(tmem_buffer_ptr: Any, num_cols: Any, use_2cta: bool = False) -> None:
    """Allocate, and write the address to a slot in shared memory. Neither synchronises nor relinquishes."""
    tmem.alloc(tmem_buffer_ptr, num_cols, cta_group=_group(use_2cta))


def tmem_deallocate(tmem_ptr: Any, num_cols: Any, use_2cta: bool = False) -> None:
    """Free the allocation whose address is in the slot `tmem_ptr`. Does not synchronise."""
    tmem.dealloc(_words(tmem_ptr, 1)[0], num_cols, cta_group=_group(use_2cta))


def tcgen05_cp_warpx4(smem_ptr: Any, tmem_ptr: Any, tmem_col_offset: Any, use_2cta: bool = False) -> None:
    """Copy one 512-byte block of scales to the address in the slot `tmem_ptr`, plus `tmem_col_offset`."""
    source = pack_on_device(ScaleLayout.descriptor(), start_address=smem_ptr)
    tmem.copy(_words(tmem_ptr, 1)[0] + Int32(tmem_col_offset), source, "32x128b", cta_group=_group(use_2cta))


def tcgen05_sf_warp_transpose(smem_ptr: Any) -> None:
    """Turn 128 rows of 4 scales in shared memory into a block, in place. Fence the async proxy before copying it."""
    base, lane = shared_address(smem_ptr), Uint32(cute.arch.lane_idx())
    rows = [emit("ld.shared.b32", Out(Uint32), At(base + lane * 4, band * 32 * 4)) for band in range(4)]
    emit("bar.warp.sync", "0xffffffff")  # every lane has read before any overwrites
    emit("st.shared.v4.b32", At(base + lane * 16), rows)


def _loader(shape: str, lanes: int) -> Callable[..., None]:
    def load(N: int, pack16: bool, tmem_start_col: Any, tmem_col_offset: Any, dst_ptr: Any) -> None:
        """Load `N` repeats into the registers at `dst_ptr`, and wait. The first 16 lanes' registers come first."""
        places = _places(shape, lanes, tmem_start_col, tmem_col_offset)
        values = [value for place in places for value in tmem.load(place, shape, N, dtype=Int32, pack=pack16)]
        tmem.wait_load()
        destination = _words(dst_ptr, len(values))
        for index, value in enumerate(values):
            destination[index] = value

    load.__name__ = load.__qualname__ = f"tcgen05_ld_{lanes}dp{shape.partition('x')[2]}Nx"
    return load


def _storer(shape: str, lanes: int) -> Callable[..., None]:
    def store(N: int, unpack16: bool, tmem_start_col: Any, tmem_col_offset: Any, src_ptr: Any) -> None:
        """Store `N` repeats from the registers at `src_ptr`, and wait. The first 16 lanes' registers come first."""
        places = _places(shape, lanes, tmem_start_col, tmem_col_offset)
        each = tmem.Fragment(shape, N).registers
        source = _words(src_ptr, each * len(places))
        for half, place in enumerate(places):
            tmem.store(place, [source[half * each + index] for index in range(each)], shape, unpack=unpack16)
        tmem.wait_store()

    store.__name__ = store.__qualname__ = f"tcgen05_st_{lanes}dp{shape.partition('x')[2]}Nx"
    return store


tcgen05_ld_32dp32bNx = _loader("32x32b", 32)
tcgen05_st_32dp32bNx = _storer("32x32b", 32)
tcgen05_ld_32dp64bNx = _loader("16x64b", 32)
tcgen05_st_32dp64bNx = _storer("16x64b", 32)
tcgen05_ld_32dp128bNx = _loader("16x128b", 32)
tcgen05_st_32dp128bNx = _storer("16x128b", 32)
tcgen05_ld_32dp256bNx = _loader("16x256b", 32)
tcgen05_st_32dp256bNx = _storer("16x256b", 32)
tcgen05_ld_16dp64bNx = _loader("16x64b", 16)
tcgen05_st_16dp64bNx = _storer("16x64b", 16)
tcgen05_ld_16dp128bNx = _loader("16x128b", 16)
tcgen05_st_16dp128bNx = _storer("16x128b", 16)
tcgen05_ld_16dp256bNx = _loader("16x256b", 16)
tcgen05_st_16dp256bNx = _storer("16x256b", 16)


def _issue(
    kind: str, a: Any, desc_b: Any, tmem_c: Any, desc_val: Any, scale_out: Any, use_2cta: bool, **options: Any
) -> None:
    require(*([Feature.MMA_I8] if kind == "i8" else []))
    word = _constant(desc_val)
    if word is not None:
        instruction = InstructionDescriptor.unpack(
            word, kind, cta_group=_group(use_2cta), ws="ws" in options, scale_block=options.get("scale_block")
        )
        require(*instruction.features)
        if instruction.sparse:
            raise DescriptorError(f"desc_val = {word:#x} is sparse, which needs metadata: use tcgen05.mma.ss")
        desc_val = instruction.pack()
    b, d = descriptor_word("desc_b", desc_b), _address("tmem_c", tmem_c)
    issue([CheckedMma(kind, _group(use_2cta), Uint32(desc_val), d, a, b, scale_out, **options)])


def _kind(kind_dtype: str, kinds: dict[str, str]) -> str:
    if kind_dtype not in kinds:
        raise DescriptorError(f"kind_dtype must be {one_of(kinds)}, not {kind_dtype!r}")
    return kinds[kind_dtype]


def _address(name: str, place: Any) -> Uint32:
    """TileLang's generated index arithmetic may have any integer type."""
    return tensor_address(name, Uint32(place) if isinstance(place, Integer) else place)


def _constant(value: Any) -> int | None:
    return value if isinstance(value, int) else None


def _group(use_2cta: bool) -> int:
    return 2 if use_2cta else 1


def _lanes(masks: Sequence[Any], use_2cta: bool) -> list[Uint32]:
    if all(_constant(mask) == 0 for mask in masks):
        return []
    return [Uint32(mask) for mask in masks] * _group(use_2cta)


def _places(shape: str, lanes: int, start: Any, offset: Any) -> list[Uint32]:
    """The address of each instruction's worth of lanes."""
    first = _address("tmem_start_col", start) + Uint32(offset)
    return [first + Uint32(tmem.address(lane)) for lane in range(0, lanes, tmem.Fragment(shape).lanes)]


def _words(place: Any, count: int) -> cute.Tensor:
    """`count` 32-bit words at a pointer, or at the start of a tensor."""
    if isinstance(place, cute.Tensor) and cute.is_static(place.layout):
        size, span = cute.size(place.layout), cute.cosize(place.layout)
        if size * place.element_type.width < 32 * count or (count > 1 and span != size):
            raise DescriptorError(
                f"{count} neighbouring words are needed, but the tensor has the layout {place.layout} of "
                f"{place.element_type.__name__}: pass one that is as large, and has no gaps"
            )
    return cute.make_tensor(cute.recast_ptr(getattr(place, "iterator", place), dtype=Int32), count)
