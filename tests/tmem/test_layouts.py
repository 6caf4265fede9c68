"""Addresses, column plans, and the maps of tensor memory, against NVIDIA's atoms and recorded hardware."""

import cutlass
import numpy as np
import pytest
from cutlass import cute
from cutlass.cute.nvgpu import OperandMajorMode
from cutlass.cute.nvgpu import tcgen05 as atoms
from cutlass.utils import blockscaled_layout
from hypothesis import given

import tmem
from descriptors import DescriptorError, InstructionDescriptor, strategies
from tests.tmem.tracing import evaluate, while_tracing
from tmem import AccumulatorLayout, ColumnPlan, CopyShape, Fragment, MetadataLayout, OperandLayout, ScaleColumns

MOST_REPEATS = {"32x32b": 128, "16x64b": 128, "16x128b": 64, "16x256b": 32, "16x32bx2": 128}
GROUPS = {1: atoms.CtaGroup.ONE, 2: atoms.CtaGroup.TWO}


def cells(fragment):
    return fragment.cell(*np.indices((32, fragment.registers)))


def test_addresses():
    place = tmem.address(lane=96, column=300)
    assert (place, tmem.lane_of(place), tmem.column_of(place)) == (0x0060_012C, 96, 300)
    assert [tmem.for_warp(64, warp) for warp in (0, 1, 7)] == [64, 0x20_0040, 0x60_0040]
    for lane, column in ((128, 0), (0, 512), (-1, 0), (np.int64(128), 0), (0, np.array([0, 512]))):
        with pytest.raises(DescriptorError, match="outside tensor memory"):
            tmem.address(lane, column)


def test_a_column_plan_rounds_up_and_refuses_more_than_512():
    plan = ColumnPlan()
    accumulators = plan.accumulator("d", InstructionDescriptor(n=136), count=2)
    plan.add("metadata", 1)
    scales = plan.add("scales", 4)
    assert (accumulators.at(1), scales.offset, plan.used, plan.columns) == (136, 276, 280, 512)
    with pytest.raises(DescriptorError, match="513 columns, but it has 512"):
        plan.add("more", 233)
    assert plan.add("rest", 232).end == 512
    assert [tmem.allocation_size(columns) for columns in (1, 32, 33, 96, 512)] == [32, 32, 64, 128, 512]


@pytest.mark.parametrize("shape", MOST_REPEATS)
@pytest.mark.parametrize("packed", [False, True])
def test_fragments_are_nvidias_copy_atoms(shape, packed):
    """An atom numbers the 32-bit values that it moves along each lane, then lane by lane."""
    counts = [1 << power for power in range(MOST_REPEATS[shape].bit_length())]

    def their_layouts():
        pack = (atoms.Pack.PACK_16b_IN_32b,) if packed else ()
        unpack = (atoms.Unpack.UNPACK_32b_IN_16b,) if packed else ()
        for count in map(atoms.Repetition, counts):
            load = cute.make_copy_atom(getattr(atoms, f"Ld{shape}Op")(count, *pack), cutlass.Float32)
            store = cute.make_copy_atom(getattr(atoms, f"St{shape}Op")(count, *unpack), cutlass.Float32)
            yield evaluate(load.layout_dst_tv), evaluate(store.layout_src_tv)

    for count, (loaded, stored) in zip(counts, while_tracing(lambda: list(their_layouts())), strict=True):
        fragment = Fragment(shape, count, packed=packed)
        lane, column = cells(fragment)
        ours = (lane * fragment.columns + column) // (2 if packed else 1)
        assert np.array_equal(ours, loaded)
        assert np.array_equal(ours, stored)


def test_fragments_are_what_a_gb300_did():
    """The formulas that meta-pytorch/ptxv measured, in its probes tmem_16x64b and tmem_16x128b."""
    t, j = np.indices((32, 4))
    assert np.array_equal(cells(Fragment("16x64b", 4)), (t // 4 + 8 * (t % 2), 2 * j + t // 2 % 2))
    assert np.array_equal(cells(Fragment("16x128b", 2)), (t // 4 + 8 * (j % 2), 4 * (j // 2) + t % 4))


@pytest.mark.parametrize("shape", MOST_REPEATS)
@pytest.mark.parametrize("packed", [False, True])
def test_a_split_fragment_holds_the_same_cells(shape, packed):
    for count in (3, 7, 24, MOST_REPEATS[shape] * (1 if packed else 2) - 1):
        whole = Fragment(shape, count, packed=packed)
        parts = list(whole.instructions())
        assert all(part.count.bit_count() == 1 and part.registers <= 128 for _, part in parts)
        joined = np.concatenate([np.add(cells(part), [[[0]], [[first]]]) for first, part in parts], axis=-1)
        assert np.array_equal(joined, cells(whole))


@pytest.mark.parametrize(("m", "cta_group"), [(64, 1), (128, 1), (128, 2), (256, 2)])
def test_accumulators_and_a_are_nvidias_fragments(m, cta_group):
    def their_layouts():
        operation = atoms.MmaF16BF16Op(
            cutlass.BFloat16,
            cutlass.Float32,
            (m, 96, 16),
            GROUPS[cta_group],
            atoms.OperandSource.TMEM,
            OperandMajorMode.K,
            OperandMajorMode.K,
        )
        mma = cute.make_tiled_mma(operation)
        d, a = mma.make_fragment_C(mma.partition_shape_C((m, 96))), mma.make_fragment_A(mma.partition_shape_A((m, 16)))
        return evaluate(cute.get(d.layout, mode=[0])), evaluate(cute.get(a.layout, mode=[0]))

    their_d, their_a = while_tracing(their_layouts)
    instruction = InstructionDescriptor(m=m, n=96, cta_group=cta_group)
    layout = AccumulatorLayout(instruction)
    _, lane, column = layout.cell(*np.indices((layout.rows, 96)))
    assert np.array_equal(tmem.address(lane, column), their_d)
    group, row, k = np.indices((layout.column_groups, layout.rows, 16))
    _, lane, column, bit = OperandLayout(instruction).cell(row, k, group)
    assert np.array_equal((2 * tmem.address(lane, column) + bit // 16).reshape(-1, 16), their_a)


@pytest.mark.parametrize(("m", "n", "cta_group"), [(128, 128, 1), (128, 256, 1), (256, 256, 2), (128, 256, 2)])
def test_scale_columns_are_nvidias(m, n, cta_group):
    def their_layouts():
        operation = atoms.MmaMXF4NVF4Op(cutlass.Float8E4M3FN, (m, n, 64), GROUPS[cta_group], atoms.OperandSource.SMEM)
        arguments = cute.make_tiled_mma(operation), (m, n, 128), 16
        for name in "ab":
            shared = getattr(blockscaled_layout, f"make_smem_layout_sf{name}")(*arguments, 1)
            layout = getattr(blockscaled_layout, f"make_tmem_layout_sf{name}")(
                *arguments, cute.slice_(shared, (None, None, None, 0))
            )
            yield evaluate(cute.get(layout, mode=[0])), layout.stride[2]

    instruction = InstructionDescriptor("mxf4nvf4", m, n, "e2m1", "e2m1", cta_group=cta_group)
    for name, (theirs, step) in zip("ab", while_tracing(lambda: list(their_layouts())), strict=True):
        ours = ScaleColumns(instruction, name)
        warp, row, k = np.indices((4, m // cta_group if name == "a" else n, 64))
        _, lane, column, bit = ours.cell(row, k // 16, warp)
        in_bytes = 4 * tmem.address(lane, column) + bit // 8
        theirs = theirs.reshape(-1, max(row.max() + 1, 128), 64)  # by copy, with the rows padded to 128
        assert np.array_equal(in_bytes[: len(theirs)], theirs[:, : row.max() + 1])
        assert ours.step(1) == (step // 4, 0)


def test_at_m_64_rows_lie_in_the_first_16_lanes_of_each_warp():
    _, lanes, _ = AccumulatorLayout(InstructionDescriptor(m=64)).cell(np.arange(64), 0)
    assert lanes.tolist() == [*range(16), *range(32, 48), *range(64, 80), *range(96, 112)]


@given(strategies.instruction_descriptors())
def test_every_accumulator_element_has_a_cell_of_its_own(instruction):
    layout = AccumulatorLayout(instruction)
    elements = np.indices((instruction.m, instruction.n))
    cta, lane, column = layout.cell(*elements)
    assert (cta.max(), column.max()) == (instruction.cta_group - 1, layout.columns - 1)
    assert lane.max() < 128
    assert np.array_equal(layout.element(lane, column, cta), elements)


@pytest.mark.parametrize(
    ("options", "name", "last_cell"),
    [
        ({"m": 256, "cta_group": 2}, "A", (1, 127, 127)),
        ({"m": 128, "cta_group": 2}, "B", (1, 127, 63)),
        ({"m": 128, "cta_group": 2, "sparse": True}, "C", (1, 111, 127)),
        ({"m": 128, "ws": True}, "D", (0, 127, 127)),
        ({"m": 64, "ws": True}, "E", (0, 127, 63)),
        ({"m": 64}, "F", (0, 111, 127)),
        ({"m": 32, "ws": True}, "G", (0, 127, 31)),
    ],
)
def test_the_isas_seven_layouts(options, name, last_cell):
    layout = AccumulatorLayout(InstructionDescriptor(n=128, **options))
    assert (layout.name, layout.cell(options["m"] - 1, 127)) == (name, last_cell)


def test_16_bit_metadata_is_cutlasss_atom():
    """`tmem_e_frg` in CUTLASS's mma_traits_sm100_frag.hpp maps (row, k) to lane + 128 * bit."""
    theirs = while_tracing(lambda: evaluate(cute.make_layout(((8, 2, 8), (16, 2)), stride=((1, 2048, 16), (128, 8)))))
    _, lane, column, bit = MetadataLayout(InstructionDescriptor(sparse=True)).cell(*np.indices((128, 8)))
    assert np.array_equal(lane + 128 * (32 * column + bit), theirs[:, ::4])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Fragment("32x64b"), "shape must be 32x32b"),
        (lambda: Fragment("16x256b", 65), "520 columns"),
        (lambda: Fragment(count=0), "count must be at least 1"),
        (lambda: Fragment(half_offset=4), "16x32bx2"),
        (lambda: Fragment().cell(0, 1), "register = 1"),
        (lambda: CopyShape("64x128b"), "warpx2::02_13 or warpx2::01_23"),
        (lambda: CopyShape("128x256b", "warpx4"), "multicast must be None"),
        (lambda: CopyShape("64x256b"), "shape must be 128x256b"),
        (lambda: AccumulatorLayout(InstructionDescriptor()).cell(128, 0), "row = 128"),
        (lambda: OperandLayout(InstructionDescriptor(transpose_a=True)), "K-major"),
        (lambda: OperandLayout(InstructionDescriptor()).image(np.zeros((128, 16), np.float16)), "bfloat16"),
        (lambda: MetadataLayout(InstructionDescriptor()), "sparse = True"),
        (lambda: MetadataLayout(InstructionDescriptor(sparse=True)).image(np.zeros((64, 8), np.uint8)), "128 rows"),
        (lambda: ScaleColumns(InstructionDescriptor(), "a"), "no scales"),
    ],
)
def test_illegal_layouts(make, message):
    with pytest.raises(DescriptorError, match=message):
        make()
