"""Small kernels in PTX, each of which does one thing that the simulator has an opinion on.

A probe needs no expected values. It runs on the GPU and in the simulator, and the two must give the same bits.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from descriptors import Swizzle, TensorMap
from tcgen05.runtime import Kernel, Launch

THREADS, WORDS = 128, 32
"""Each thread of a CTA has this many words of `out`."""
DATA_BYTES = 16384


@dataclass(frozen=True)
class Probe:
    """`body` finds its thread in %t, its words of the result at %out, and its parameter's tensor map at %map.

    Shared memory at %smem holds `DATA_BYTES` of random bfloat16 values. The mbarrier at %bar expects one arrival.
    %first is true in the first warp, and %one in its first thread.
    """

    name: str
    body: str
    warning: str = ""
    """For a habit, words from the warning that it draws from the simulator."""
    ctas: int = 1

    def kernel(self, arch: str) -> Kernel:
        return Kernel.from_ptx(_module(self.body, arch), block=THREADS)

    def launch(self, arch: str) -> tuple[Launch, np.ndarray]:
        """A launch on fresh arrays, and the one that it writes. The tensor map covers the start of that."""
        data = np.random.default_rng(0).standard_normal(DATA_BYTES // 2).astype(ml_dtypes.bfloat16)
        out = np.zeros((self.ctas * THREADS, WORDS), np.uint32)
        window = TensorMap.for_array(out[:8, :7], (8, 8), Swizzle.NONE)  # its rows do not end on 16 bytes
        return Launch(self.kernel(arch), [window, data, out], grid=self.ctas, cluster=self.ctas), out


def registers(count: int) -> str:
    return "{" + ", ".join(f"%r{index}" for index in range(count)) + "}"


def store(count: int) -> str:
    """Store the first `count` registers as this thread's result."""
    return " ".join(f"st.global.b32 [%out+{4 * index}], %r{index};" for index in range(count))


WAIT = "{ again: mbarrier.try_wait.parity.shared.b64 %p, [%bar], 0; @!%p bra again; }"


def _module(body: str, arch: str) -> str:
    row_bytes = DATA_BYTES // THREADS
    copies = " ".join(
        f"ld.global.v4.b32 {registers(4)}, [%data+{at}]; st.shared.v4.b32 [%row+{at}], {registers(4)};"
        for at in range(0, row_bytes, 16)
    )
    return f""".version {"9.0" if arch.startswith("sm_110") else "8.8"}
.target {arch}
.address_size 64
.visible .entry probe(.param .align 64 .b8 window[128], .param .u64 data, .param .u64 out) {{
    .shared .align 1024 .b8 shared[{DATA_BYTES + 16}];
    .reg .b32 %r<{WORDS}>, %t, %cta, %smem, %row, %bar, %x, %tmem, %lanes;
    .reg .b64 %map, %data, %out, %a, %b;
    .reg .pred %p, %first, %one;
    mov.u32 %t, %tid.x; mov.u32 %cta, %ctaid.x; setp.lt.u32 %first, %t, 32; setp.eq.u32 %one, %t, 0;
    mov.u32 %smem, shared; add.u32 %bar, %smem, {DATA_BYTES}; mad.lo.u32 %row, %t, {row_bytes}, %smem;
    mov.u64 %map, window; cvta.param.u64 %map, %map;
    ld.param.u64 %out, [out]; mad.lo.u32 %x, %cta, {THREADS}, %t; mad.wide.u32 %out, %x, {4 * WORDS}, %out;
    ld.param.u64 %data, [data]; mad.wide.u32 %data, %t, {row_bytes}, %data;
    {copies}
    @%one mbarrier.init.shared.b64 [%bar], 1;
    fence.proxy.async;
    bar.sync 0;
    {body}
}}"""
