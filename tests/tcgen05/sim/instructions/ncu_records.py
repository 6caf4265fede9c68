"""Access patterns, and what Nsight Compute's hardware counters gave for each on a Hopper GPU.

After changing a case, record again on such a GPU: python -m tests.tcgen05.sim.instructions.ncu_records
"""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from tcgen05.runtime import Gpu, Kernel, Launch
from tests.tcgen05.sim.instructions.rig import Draw, vector

RECORDS = Path(__file__).with_suffix(".json")
REPEATS = 64
METRICS = {
    "shared_wavefronts": ["l1tex__data_pipe_lsu_wavefronts_mem_shared"],
    "bank_conflicts": ["l1tex__data_bank_conflicts_pipe_lsu_mem_shared"],
    "global_sectors": [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}" for op in ("ld", "st", "red")],
}
LANE = np.arange(32)


def plain(opcode, size, place):
    data = vector("d", size // 4) if size > 4 else "%d0"
    type_ = f"v{size // 4}.b32" if size > 4 else f"b{8 * size}"
    return f"{opcode}.{type_} " + (f"{data}, [{place}];" if opcode.startswith("ld") else f"[{place}], {data};")


# An instruction, and the bytes that each lane names.
FORMS = {
    **{f"{op}.shared {n}": (plain(f"{op}.volatile.shared", n, "%s"), n) for op in ("ld", "st") for n in (16, 8, 4, 2)},
    **{f"ldmatrix x{n}": (f"ldmatrix.sync.aligned.m8n8.x{n}.shared.b16 {vector('d', n)}, [%s];", 16) for n in (1, 4)},
    **{f"stmatrix x{n}": (f"stmatrix.sync.aligned.m8n8.x{n}.shared.b16 [%s], {vector('d', n)};", 16) for n in (2, 4)},
    "atom.shared 4": ("atom.shared.xor.b32 %d0, [%s], %t;", 4),
    **{f"{op}.global {n}": (plain(f"{op}.volatile.global", n, "%g"), n) for op in ("ld", "st") for n in (16, 4)},
    "red.global 4": ("red.global.xor.b32 [%g], %t;", 4),
}


def patterns(form):
    """Each lane's element, or -1 for a lane that is left out."""
    size, draw = FORMS[form][1], Draw(form)
    found = {f"stride {n}": LANE * n for n in (1, 2, 128 // size, 128 // size + 1)}
    found |= {"random": draw.integers(0, 256, 32), "shifted": LANE + 1}
    found |= {"one place": LANE * 0, "few places": draw.integers(0, 6, 32) * 4}
    if "matrix" in form:
        return found
    found |= {"one lane": np.where(LANE == 5, 3, -1), "some lanes": np.where(draw.integers(0, 2, 32), LANE * 2, -1)}
    if size > 4 and "shared" in form:
        found |= {"pairs": LANE // 2, "fours": LANE // 4, "alternate": LANE // 4 * 2 + LANE % 2, "laps": LANE % 8}
        found |= {"random pairs": draw.integers(0, 64, 16)[LANE // 2], "mixed": np.where(LANE < 16, LANE // 2, LANE)}
        found |= {"half": np.where(LANE < 16, LANE, -1), "even lanes": np.where(LANE % 2, -1, LANE // 2)}
        found |= {"one quarter clashes": np.where(LANE < 8, LANE * 16, -1)}
    return found


CASES = [(form, name) for form in FORMS for name in patterns(form)]


def launch(form, name, repeats):
    body, size = FORMS[form]
    ptx = f""".version 8.8
.target sm_90a
.address_size 64
.visible .entry counted(.param .u64 offsets, .param .u64 data, .param .u32 repeats, .param .u32 zero) {{
.shared .align 1024 .b8 tile[8192]; .shared .align 8 .b64 bar;
.reg .b32 %t, %i, %n, %z, %o, %s, %x, %d<4>; .reg .b64 %q, %g, %data, %desc; .reg .pred %p, %first;
mov.u32 %t, %tid.x; setp.eq.u32 %first, %t, 0; ld.param.u32 %n, [repeats]; ld.param.u32 %z, [zero];
ld.param.u64 %data, [data]; ld.param.u64 %q, [offsets]; and.b32 %i, %t, 31; mad.wide.u32 %q, %i, 4, %q;
ld.global.u32 %o, [%q]; mov.u32 %s, tile; mov.u32 %i, %ntid.x; mad.lo.u32 %x, %t, 4, %s; add.u32 %s, %s, 8192;
clear: st.shared.u32 [%x], 0; mad.lo.u32 %x, %i, 4, %x; setp.lt.u32 %p, %x, %s; @%p bra clear;
@%first mbarrier.init.shared.b64 [bar], 1; fence.proxy.async; bar.sync 0;
mov.u32 %s, tile; shr.u32 %x, %s, 4; cvt.u64.u32 %desc, %x; or.b64 %desc, %desc, 0x1000080000;
add.u32 %s, %s, %o; mad.wide.u32 %g, %o, 1, %data; mov.u32 %i, 0; mov.u32 %x, 0;
mov.b32 %d0, %z; mov.b32 %d1, %z; mov.b32 %d2, %z; mov.b32 %d3, %z;
setp.lt.s32 %p, %o, 0; @%p bra done;
next: .pragma "nounroll"; setp.ge.u32 %p, %i, %n; @%p bra done;
{body}
lop3.b32 %x, %x, %d0, %d1, 0x96; lop3.b32 %x, %x, %d2, %d3, 0x96; add.u32 %s, %s, %z; add.u32 %i, %i, 1; bra next;
done: mad.wide.u32 %q, %t, 4, %data; st.global.u32 [%q+8192], %x;
}}"""
    elements = patterns(form)[name]
    offsets = np.where(elements < 0, -1, elements * size).astype(np.int32)
    kernel = Kernel.from_ptx(ptx, block=32)
    return Launch(kernel, (offsets, np.zeros(4096, np.uint32), np.uint32(repeats), np.uint32(0)))


def record():
    """Each form also runs with no repeats, which shows what the rest of the kernel counts."""
    metrics = [f"{name}.sum" for names in METRICS.values() for name in names]
    options = ["--csv", "--page=raw", "--print-units=base", "--clock-control=none", "--cache-control=none"]
    command = ["ncu", *options, "--metrics", ",".join(metrics), sys.executable, "-m", __spec__.name, "launch"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = list(csv.DictReader(line for line in output.splitlines() if line.startswith('"')))[1:]
    counts = np.array(
        [[sum(float(row[f"{n}.sum"].replace(",", "")) for n in ns) for ns in METRICS.values()] for row in rows]
    )
    idle = dict(zip(FORMS, counts, strict=False))
    each = {
        f"{form}, {name}": np.rint((count - idle[form]) / REPEATS).astype(int).tolist()
        for (form, name), count in zip(CASES, counts[len(FORMS) :], strict=True)
    }
    text = json.dumps({"gpu": rows[0]["device__attribute_display_name"], "fields": list(METRICS), "counts": each})
    RECORDS.write_text(text.replace("], ", "],\n") + "\n")


if __name__ == "__main__" and sys.argv[1:]:
    for case in [*((form, "stride 1", 0) for form in FORMS), *((*case, REPEATS) for case in CASES)]:
        Gpu.get().run(launch(*case))
elif __name__ == "__main__":
    record()
