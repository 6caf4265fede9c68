"""im2col copies, against a convolution's windows as NumPy cuts them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from descriptors import DescriptorError, Im2colMap, TensorMap
from tcgen05 import sim
from tests.tcgen05.sim.snippets import module, wait

PIXELS, CHANNELS = 32, 4


def listed(numbers):
    return "{" + ", ".join(map(str, numbers)) + "}"


def launch(map_, body, out):
    ptx = module(f"setp.eq.u32 %p0, %t, 0; mad.lo.u32 %r9, %t, 16, %smem; mad.wide.u32 %out, %t, 16, %base; {body}")
    ptx = ptx.replace("u64 out)", "u64 out, .param .align 64 .b8 map[128])")
    ptx = ptx.replace("setp.eq", "mov.u64 %q0, map; cvta.param.u64 %q0, %q0; setp.eq", 1)
    assert sim.run(ptx, [out, map_], grid=1, block=PIXELS).warnings == []


def load(map_, coordinates, taps):
    body = f"""@%p0 mbarrier.init.shared.b64 [%smem+4096], 1; bar.sync 0;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], {PIXELS * 16};
    @%p0 cp.async.bulk.tensor.{len(coordinates)}d.shared::cta.global.im2col.mbarrier::complete_tx::bytes
        [%smem], [%q0, {listed(coordinates)}], [%smem+4096], {listed(taps)};
    {wait("%smem+4096", 0)}
    ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [%r9]; st.global.v4.b32 [%out], {{%r0, %r1, %r2, %r3}};"""
    launch(map_, body, out := np.zeros((PIXELS, CHANNELS), np.int32))
    return out


@pytest.mark.parametrize(
    ("image", "padding", "stride", "tap"),
    [((9,), (1,), (1,), (2,)), ((5, 7), (1, 2), (2, 1), (0, 2)), ((3, 4, 5), (1, 0, 1), (1, 1, 2), (1, 2, 0))],
)
@pytest.mark.parametrize("first", [0, 7])
def test_a_load_gathers_one_tap_of_successive_windows(image, padding, stride, tap, first):
    x = np.random.default_rng(0).integers(1, 999, (3, *image, 8), np.int32)
    padded = np.pad(x, [(0, 9), *((pad, pad) for pad in padding), (0, 0)])  # the images after the last are zeros
    windows = sliding_window_view(padded, (3,) * len(image), tuple(range(1, x.ndim - 1)))
    taps = windows[:, *(slice(None, None, step) for step in stride), 4:, *tap]
    n, *place = np.unravel_index(first, taps.shape[:-1])
    tensor = TensorMap.for_array(x, (1,) * (x.ndim - 1) + (CHANNELS,), element_strides=(1, *stride, 1))
    map_ = Im2colMap(tensor, tuple(-pad for pad in padding), tuple(pad - 2 for pad in padding), PIXELS)
    assert Im2colMap.unpack(map_.pack()) == map_
    corner = np.array(place) * stride - padding
    np.testing.assert_array_equal(
        load(map_, [4, *corner[::-1], n], tap[::-1]), taps.reshape(-1, CHANNELS)[first:][:PIXELS]
    )


def test_a_store_scatters_pixels_and_stops_at_the_last():
    y = np.zeros((2, 3, 5, CHANNELS), np.int32)
    body = """add.u32 %r0, %t, 1; st.shared.v4.b32 [%r9], {%r0, %r0, %r0, %r0}; fence.proxy.async; bar.sync 0;
    @%p0 cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group [%q0, {0, 2, 1, 0}], [%smem];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    launch(Im2colMap(TensorMap.for_array(y, (1, 1, 1, CHANNELS)), (0, 0), (0, 0), PIXELS), body, None)
    assert y[..., 0].ravel().tolist() == [0] * 7 + list(range(1, 24))


def test_mistakes_are_named():
    tensor = TensorMap.for_array(np.zeros((1, 8, CHANNELS), np.int32), (1, 1, CHANNELS))
    with pytest.raises(sim.SimulationError, match="needs an im2col tensor map"):
        load(tensor, [0, 0, 0], [0])
    with pytest.raises(sim.SimulationError, match="outside its bounding box"):
        load(Im2colMap(tensor, (0,), (-2,), PIXELS), [0, 6, 0], [0])
    with pytest.raises(DescriptorError, match="pixels = 1025"):
        Im2colMap(tensor, (0,), (0,), 1025)
