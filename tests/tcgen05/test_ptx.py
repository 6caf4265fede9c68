"""What the copy, warp-MMA and launch-control intrinsics refuse. The GEMMs' tests check what they compute."""

import pytest
from cutlass import Float32, Uint32, Uint64

from descriptors import TileLayout
from tcgen05 import SharedTile
from tcgen05.ptx import cp_async, launch_control, memory, mma_sync, tma
from tests.tmem.tracing import while_tracing


def scaled(kind="mxf4", types=("e2m1", "e2m1"), byte=0, words=4):
    word, scales = Uint32(0), mma_sync.Scales(Uint32(0), byte)
    mma_sync.block_scaled(kind, types, [word] * words, [word] * 2, [Float32(0)] * 4, scales, scales)


@pytest.mark.parametrize(
    ("arch", "call", "message"),
    [
        ("sm_80", lambda: cp_async.copy(0, 0, 2), "nbytes is 2"),
        ("sm_80", lambda: cp_async.copy(0, 0, 8, valid=9), "valid is 9"),
        ("sm_80", lambda: memory.load_matrices(0, 3), "count is 3"),
        ("sm_120a", lambda: memory.load_matrices(0, packed_bits=6, transpose=True), "packed_bits is 6"),
        ("sm_90a", lambda: memory.load_matrices(0, packed_bits=4), "sm_90a does not have"),
        ("sm_100a", scaled, "compile for sm_120a"),
        ("sm_120a", lambda: scaled(kind="f16"), "has no scales"),
        ("sm_120a", lambda: scaled(types=("e4m3", "e2m1")), "a = 'e4m3' is not legal"),
        ("sm_120a", lambda: scaled(byte=1), r"byte is 1.*\[0, 2\]"),
        ("sm_120a", lambda: scaled(words=2), "takes 4, 2 and 4"),
        ("sm_90a", lambda: launch_control.try_cancel(0, 16), "does not have cluster launch control"),
        ("sm_90a", lambda: tma.load(0, Uint64(0), [0], 0, cta_group=2), "does not have tcgen05"),
        ("sm_100a", lambda: tma.load(0, Uint64(0), [0], 0, cta_group=3), "cta_group is 3"),
        ("sm_100a", lambda: SharedTile(TileLayout(8, 64, "f16"), 0).moved(1, 512), "multiples of 1024"),
    ],
)
def test_refusals(arch, call, message):
    with pytest.raises(ValueError, match=message):
        while_tracing(call, arch)
