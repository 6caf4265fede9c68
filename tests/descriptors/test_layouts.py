"""Swizzles, tiles, the shared-memory plan, scale factors and sparsity."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from descriptors import (
    DescriptorError,
    ScaleLayout,
    SharedMemoryPlan,
    SmemDescriptor,
    Swizzle,
    TileLayout,
    compress_sparse,
    element_type,
    strategies,
)

ISA_PATTERNS = {
    Swizzle.NONE: "01234567",
    Swizzle.B32: "01234567 10325476",
    Swizzle.B64: "01234567 10325476 23016745 32107654",
    Swizzle.B128: "01234567 10325476 23016745 32107654 45670123 54761032 67452301 76543210",
    Swizzle.B128_ATOM32: "01234567 23016745 45670123 67452301",
}


@pytest.mark.parametrize("swizzle", Swizzle)
def test_swizzles_are_the_isas_tables(swizzle):
    lines = ISA_PATTERNS[swizzle].split()
    for address in range(0, 4096, 4):
        line, chunk = address // 128, address // 16 % 8
        assert swizzle.apply(address) == line * 128 + int(lines[line % len(lines)][chunk]) * 16 + address % 16


@pytest.mark.parametrize("swizzle", Swizzle)
def test_a_base_offset_moves_the_start_of_the_pattern(swizzle):
    offsets = np.arange(2048)
    for line in range(8):
        assert (swizzle.apply(128 * line + offsets, base_offset=line) == 128 * line + swizzle.apply(offsets)).all()


@given(strategies.tile_layouts(), st.data())
def test_the_descriptor_of_any_slice_reads_that_slices_elements(layout, data):
    row_step = 8 if layout.major == "k" else layout.panel_width
    row = data.draw(st.sampled_from(range(0, layout.rows, row_step)))
    k = data.draw(st.sampled_from(range(0, layout.k - layout.mma_k + 1, layout.mma_k)))
    rows, ks = np.meshgrid(np.arange(layout.rows - row), np.arange(0, layout.mma_k, 16 if layout.padded else 1))
    read = layout.descriptor(2048, row, k).address_of(rows, ks, bits=layout.container_bits, major=layout.major)
    assert (read == 2048 + layout.byte_of(row + rows, k + ks)).all()


@given(strategies.tile_layouts())
def test_the_image_holds_each_element_at_its_byte(layout):
    bits = element_type(layout.dtype).bits
    codes = np.random.default_rng(0).integers(0, 1 << bits, (layout.rows, layout.k))
    image = layout.image(codes.astype(f"u{max(bits // 8, 1)}").view(element_type(layout.dtype).numpy))
    row, k = np.indices(codes.shape)
    following = sum(np.roll(image, -byte).astype(int) << 8 * byte for byte in range(4))
    assert len(image) == layout.nbytes
    assert ((following[layout.byte_of(row, k)] >> k * bits % 8) % (1 << bits) == codes).all()


@given(strategies.tile_layouts())
def test_the_boxes_fill_the_tile(layout):
    """Writes each box as TMA does: its lines one after another, then swizzled."""
    lines, width = layout.box
    assert max(layout.box) <= 256
    assert len(layout.boxes) * lines * width == layout.rows * layout.k
    line, along = np.meshgrid(np.arange(lines), np.arange(0, width, 16 if layout.padded else 1))
    for box in layout.boxes:
        assert box.offset % 128 == 0
        written = layout.swizzle.apply(box.offset + line * layout.swizzle.bytes + along * layout.container_bits // 8)
        row, k = (line, along) if layout.major == "k" else (along, line)
        assert (written == layout.byte_of(box.row + row, box.k + k)).all()


def test_a_slice_steps_along_k_as_its_buffer_does():
    buffer = TileLayout(128, 128, "bf16")
    for row in (0, 64):
        starts = [buffer.descriptor(0x400, row, k).start_address - 0x400 - row * 128 for k in range(0, 128, 16)]
        assert starts == [0, 32, 64, 96, 16384, 16416, 16448, 16480]
    assert TileLayout(128, 64, "bf16").descriptor(0x400).pack() == 0x4000404000010040


def test_a_k_wider_than_its_swizzle_continues_at_the_leading_offset():
    descriptor = SmemDescriptor(0, 0x800, 256, Swizzle.B32)
    assert [descriptor.address_of(0, k, bits=16) for k in (15, 16, 31)] == [30, 0x800, 0x81E]


def test_an_absolute_leading_address_continues_a_line_elsewhere():
    descriptor = SmemDescriptor(96, 0x4000, 1024, Swizzle.B128, leading_absolute=True)
    assert [descriptor.address_of(0, k, bits=4) for k in (0, 32, 64, 94)] == [96, 112, 0x4000, 0x400F]
    assert descriptor.address_of(9, 64, bits=4) == 0x4000 + 1024 + 128 + 16


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TileLayout(128, 32, "bf16"), "k = 32 must be a multiple of 64.*would suit.*Swizzle.B64"),
        (lambda: TileLayout(24, 64, "bf16", "mn"), "rows = 24 must be a multiple of 64"),
        (lambda: TileLayout(12, 64, "bf16"), "rows = 12 must be a multiple of 8"),
        (lambda: TileLayout(0, 64, "bf16"), "rows must be at least 1"),
        (lambda: TileLayout(8, 64, "bfloat16"), "unknown element type"),
        (lambda: TileLayout(8, 64, "bf16", "m"), "major must be"),
        (lambda: TileLayout(8, 64, "bf16", swizzle=128), "swizzle must be"),
        (lambda: TileLayout(8, 64, "bf16", padded=True), "4-bit and 6-bit"),
        (lambda: TileLayout(8, 64, "bf16").descriptor(0x80), "multiple of 1024"),
        (lambda: TileLayout(16, 64, "bf16").offset(row=4), "row = 4: it must be 0 or 8"),
        (lambda: TileLayout(8, 64, "bf16").offset(k=64), "k = 64"),
        (lambda: TileLayout(128, 64, "bf16", "mn").offset(row=32), "0 or 64"),
        (lambda: TileLayout(8, 64, "bf16").byte_of(8, 0), "outside the tile"),
        (lambda: ScaleLayout(128, 4).byte_of(0, np.arange(5)), "outside the padded scales"),
        (lambda: SharedMemoryPlan().barriers("full", 2).at(np.int64(2)), "index = 2 is outside 'full'"),
        (lambda: TileLayout(32, 8, "tf32", "mn").descriptor(), "need Swizzle.B128_ATOM32"),
        (lambda: TileLayout(8, 32, "tf32", "k", Swizzle.B128_ATOM32).descriptor(), "no other tile"),
        (lambda: TileLayout(256, 64, "e2m1", "mn").descriptor(), "only with major = 'k'"),
        (lambda: TileLayout(128, 32, "e4m3", "mn").wgmma_descriptor(), "f16 and bf16"),
        (lambda: TileLayout(8, 64, "bf16").image(np.zeros((8, 64), np.float16)), "must be bfloat16"),
    ],
)
def test_illegal_tiles(make, message):
    with pytest.raises(DescriptorError, match=message):
        make()


def test_the_plan_pads_a_tile_that_follows_barriers():
    plan = SharedMemoryPlan("sm_100a")
    barriers = plan.barriers("full", 16)
    stages = plan.tile("a", TileLayout(128, 64, "bf16"), count=3)
    slot = plan.raw("slot", 4, alignment=4)
    assert (barriers.at(15), stages.offset, stages.at(2), slot.offset) == (120, 1024, 33792, 50176)
    assert (plan.nbytes, plan.alignment, plan["a"]) == (50180, 1024, stages)


@given(st.lists(st.tuples(st.integers(1, 3000), st.sampled_from([1, 4, 16, 128, 1024]), st.integers(1, 4)), max_size=8))
def test_planned_items_are_aligned_and_disjoint(items):
    plan, end = SharedMemoryPlan(), 0
    for index, (nbytes, alignment, count) in enumerate(items):
        region = plan.raw(str(index), nbytes, alignment, count)
        for offset in map(region.at, range(count)):
            assert offset % alignment == 0
            assert end <= offset < end + alignment
            end = offset + nbytes
    assert plan.nbytes == end


def test_the_plan_refuses_what_does_not_fit():
    plan = SharedMemoryPlan("sm_120a")
    plan.tile("a", TileLayout(128, 64, "bf16"), count=6)
    with pytest.raises(DescriptorError, match=r"114688 bytes.*sm_120a has at most 101376"):
        plan.tile("b", TileLayout(128, 64, "bf16"))
    assert plan.raw("rest", plan.free_bytes).offset == 98304
    with pytest.raises(DescriptorError, match="already"):
        plan.barriers("a")
    with pytest.raises(DescriptorError, match="it must be from 0 to 5"):
        plan["a"].at(6)
    with pytest.raises(DescriptorError, match="no region named 'b'"):
        plan["b"]


@given(st.integers(0, 300), st.integers(0, 30))
def test_scales_round_trip_and_their_padding_is_ignored(rows, columns):
    layout = ScaleLayout(rows, columns)
    scales = np.random.default_rng(0).integers(1, 127, (rows, columns), np.uint8)
    blocked = layout.to_blocked(scales.view(ml_dtypes.float8_e4m3fn)).view(np.uint8)
    assert blocked.nbytes == layout.nbytes
    assert (blocked.ravel()[layout.byte_of(*np.indices(scales.shape))] == scales).all()
    assert np.count_nonzero(blocked) == scales.size
    blocked[blocked == 0] = 0x7F
    assert (layout.from_blocked(blocked) == scales).all()
    assert (layout.from_blocked(blocked.ravel()) == scales).all()


def test_row_major_scales_are_not_taken_for_blocked_ones_of_the_same_size():
    with pytest.raises(DescriptorError, match="which order"):
        ScaleLayout(128, 8).from_blocked(np.zeros((128, 8), np.uint8))
    with pytest.raises(DescriptorError, match="one byte"):
        ScaleLayout(128, 8).to_blocked(np.zeros((128, 8), np.float32))


@pytest.mark.parametrize(
    ("kind", "row", "stored", "codes"),
    [
        ("f16", [1, 2, 0, 0, 0, 3, 0, 4, 0, 0, 0, 5, 0, 0, 0, 0], [1, 2, 3, 4, 0, 5, 0, 0], [4, 0b1101, 0b1100, 4]),
        ("tf32", [1, 0, 0, 2], [1, 2], [0b0100, 0b1110]),
        ("mxf4", [0, 0, 1, 2, 0, 3, 0, 0], [1, 2, 0, 3], [0b1001]),
    ],
)
def test_sparse_metadata(kind, row, stored, codes):
    assert [part.tolist() for part in compress_sparse(np.array([row]), kind)] == [[stored], [codes]]


def test_a_dense_group_is_named():
    with pytest.raises(DescriptorError, match=r"a\[1, 4:8\] is not sparse"):
        compress_sparse(np.array([[0] * 8, [1, 0, 0, 0, 1, 1, 1, 0]]), "f16")
