"""Scalar and warp-wide instructions, each run on 1,024 sets of edge and random operands.

A form is its text with a placeholder for each operand: `{d:32}` is a result of that width (1 for a predicate), and
`{f32}` a source drawn as that kind of value.
"""

import re
from itertools import product

import ml_dtypes
import numpy as np

from tests.tcgen05.sim.instructions.rig import Case, Draw

THREADS = 1024
FLOATS = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
ROUNDINGS = ("rn", "rz", "rm", "rp")
INTEGERS = ("s16", "u16", "s32", "u32", "s64", "u64")


def bits(kind):
    return {"pred": 1, "small": 32, "lane": 32, "clamp": 32}.get(kind) or int(re.search(r"\d+", kind)[0]) * (
        1 + kind.endswith("x2")
    )


def draw_operand(draw, kind):
    """Bit patterns: a third edge values, a third moderate ones and a third anything."""
    if kind.endswith("x2"):
        return draw_operand(draw, kind[:-2]) | draw_operand(draw, kind[:-2]) << np.uint64(bits(kind) // 2)
    if kind in ("pred", "small", "lane"):
        return draw.integers(0, {"pred": 2, "small": 72, "lane": 32}[kind], THREADS).astype(np.uint64)
    if kind == "clamp":
        return np.array([31, 0, 0x1007, 0x181F, 0x1C00, 15], np.uint64)[draw.integers(0, 6, THREADS)]
    width = bits(kind)
    top = 1 << width - 1
    edges = [0, 1, 2, 3, top - 1, top, top + 1, 2 * top - 1, 2 * top - 2]
    moderate = draw.integers(-300, 300, THREADS).astype(np.uint64)
    if kind in FLOATS:
        dtype, info = FLOATS[kind], ml_dtypes.finfo(FLOATS[kind])
        values = [0.5, 1, 1.5, 2.5, 448, 464, 57344, 65504, 65520, 2**31, 2**32, 2**63, 2**-14, 2**-25, np.inf]
        with np.errstate(over="ignore"):
            values = np.array([*values, float(info.max), float(info.tiny), 1 + float(info.eps)]).astype(dtype)
        edges += [code | sign for code in values.view(f"u{width // 8}").tolist() for sign in (0, top)]
        moderate = draw.floats(dtype, THREADS, spread=12).view(f"u{width // 8}").astype(np.uint64)
        moderate &= ~np.uint64(0) << draw.integers(0, info.nmant, THREADS).astype(np.uint64)  # makes ties likely
    edge = np.array(edges, np.uint64)[draw.integers(0, len(edges), THREADS)]
    chosen = np.choose(draw.integers(0, 3, THREADS), [edge, moderate, draw.words(THREADS)]) & np.uint64(2 * top - 1)
    return np.maximum(chosen, 1) if kind.startswith("nonzero") else chosen


def scalar_case(form):
    draw, rows, before, after = Draw(form), [], [], []

    def register(found):
        index = len(before) + len(after)
        width = int(found[1][2:]) if found[1].startswith("d:") else bits(found[1])
        name = {1: "%p", 16: "%h", 32: "%r", 64: "%q"}[width] + str(index)
        if found[1].startswith("d:"):
            low, high = f"%d{2 * len(after)}", f"%d{2 * len(after) + 1}"
            widen = {1: f"selp.b32 {low}, 1, 0, {name}", 16: f"cvt.u32.u16 {low}, {name}", 32: f"mov.b32 {low}, {name}"}
            after.append(
                f"mov.b64 {{{low}, {high}}}, {name};" if width == 64 else f"{widen[width]}; mov.b32 {high}, 0;"
            )
        else:
            low, high = f"%a{len(rows)}", f"%a{len(rows) + 1}"
            rows.extend(draw_operand(draw, found[1]).view(np.uint32).reshape(-1, 2).T)
            narrow = {
                1: f"setp.ne.u32 {name}, {low}, 0",
                16: f"cvt.u16.u32 {name}, {low}",
                32: f"mov.b32 {name}, {low}",
            }
            before.append(f"mov.b64 {name}, {{{low}, {high}}};" if width == 64 else f"{narrow[width]};")
        return name

    text = re.sub(r"\{(d:\d+|\w+)\}", register, form)
    return Case("\n".join([*before, f"{text};", *after]), np.array(rows), 2 * len(after), block=256)


def form(opcode, result, *sources):
    return f"{opcode} " + ", ".join([f"{{d:{bits(result)}}}", *(f"{{{source}}}" for source in sources)])


def integer_forms():
    for t in INTEGERS:
        wide = f"{t[0]}{2 * bits(t)}"
        yield from (form(f"{name}.{t}", t, t, t) for name in ("add", "sub", "mul.lo", "mul.hi", "min", "max"))
        yield from (form(f"{name}.{t}", t, t, f"nonzero{bits(t)}") for name in ("div", "rem"))
        yield from (form(f"{name}.{t}", t, t, t, t) for name in ("mad.lo", "mad.hi", "sad"))
        yield from (form(f"{name}.{t}", t, t) for name in ("abs", "neg") if t[0] == "s")
        yield from (form(f"setp.{test}.{t}", "pred", t, t) for test in ("eq", "lt", "ge"))
        yield form(f"shr.{t}", t, t, "small")
        if bits(t) < 64:
            yield from (form(f"mul.wide.{t}", wide, t, t), form(f"mad.wide.{t}", wide, t, t, wide))
        if bits(t) > 16:
            yield from (form(f"{name}.{t}", "u32", t) for name in ("bfind", "bfind.shiftamt"))
            yield form(f"bfe.{t}", t, t, "small", "small")
    for t in ("s32", "u32"):
        yield from (form(f"mul24.{half}.{t}", t, t, t) for half in ("lo", "hi"))
        yield from (form(f"szext.{mode}.{t}", t, t, "small") for mode in ("clamp", "wrap"))
        yield from (form(f"{name}.{t}.s32", t, t, t, t) for name in ("dp4a", "dp2a.lo", "dp2a.hi"))
    binary = ("add.sat.s32", "sub.sat.s32", "max.relu.s32", "add.s16x2", "min.s16x2", "max.u16x2")
    yield from (form(opcode, "u32", "u32", "u32") for opcode in binary)
    for t in ("u32", "u64"):
        step = f"{{d:{bits(t)}}}, {{{t}}}, {{{t}}}"
        yield from (f"{name}.cc.{t} {step}; {name}c.{t} {step}" for name in ("add", "sub"))
        yield f"mad.lo.cc.{t} {step}, {{{t}}}; madc.hi.{t} {step}, {{{t}}}"


def bit_forms():
    for t in ("b16", "b32", "b64"):
        yield from (form(f"{name}.{t}", t, t, t) for name in ("and", "or", "xor"))
        yield from (form(f"{name}.{t}", t, t) for name in ("not", "cnot"))
        yield from (form(f"shl.{t}", t, t, "small"), form(f"selp.{t}", t, t, t, "pred"))
    for t in ("b32", "b64"):
        yield from (form(f"popc.{t}", "u32", t), form(f"clz.{t}", "u32", t), form(f"brev.{t}", t, t))
        yield form(f"bfi.{t}", t, t, t, "small", "small")
    for side, mode in product("lr", ("clamp", "wrap")):
        yield form(f"shf.{side}.{mode}.b32", "b32", "b32", "b32", "small")
    yield from (form(f"bmsk.{mode}.b32", "b32", "small", "small") for mode in ("clamp", "wrap"))
    yield from (form(f"prmt.b32{mode}", *["b32"] * 4) for mode in ("", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"))
    yield from (form("lop3.b32", *["b32"] * 4) + f", {table}" for table in (0x96, 0xEA, 0x1B))
    yield form("fns.b32", "b32", "b32", "lane", "small")


def float_forms():
    for t, rounding in product(("f32", "f64"), ROUNDINGS):
        for name, count in (("add", 2), ("sub", 2), ("mul", 2), ("fma", 3), ("div", 2), ("rcp", 1), ("sqrt", 1)):
            yield form(f"{name}.{rounding}.{t}", *[t] * (1 + count))
    for opcode, count in (
        ("add.rn.ftz", 2),
        ("mul.rn.ftz", 2),
        ("fma.rn.ftz", 3),
        ("add.rn.sat", 2),
        ("fma.rm.sat", 3),
    ):
        yield form(f"{opcode}.f32", *["f32"] * (1 + count))
    for t in ("f16", "bf16", "f16x2", "bf16x2"):
        yield from (
            form(f"{name}.{t}", t, t, t) for name in ("add.rn", "sub.rn", "mul.rn", "min.NaN", "max.xorsign.abs")
        )
        yield from (form(f"{name}.{t}", t, t, t, t) for name in ("fma.rn", "fma.rn.relu"))
    for t in (*FLOATS, "f16x2", "bf16x2"):
        yield from (form(f"{name}.{t}", t, t, t) for name in ("min", "max"))
        yield from (form(f"{name}.{t}", t, t) for name in ("abs", "neg"))
    yield from (form(f"{name}.f32", *["f32"] * 3) for name in ("max.NaN", "min.ftz", "min.xorsign.abs", "copysign"))
    tests = ("eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan", "lt.ftz")
    yield from (form(f"setp.{test}.f32", "pred", "f32", "f32") for test in tests)
    yield from (form(f"setp.{test}.{t}", "pred", t, t) for test, t in product(("lt", "neu"), ("f64", "f16", "bf16")))
    yield from ("setp.lt.xor.f32 {d:1}|{d:1}, {f32}, {f32}, !{pred}", "setp.gt.f16x2 {d:1}|{d:1}, {f16x2}, {f16x2}")
    yield from (form(f"set.lt.{d}.{t}", d, t, t) for d, t in (("u32", "f32"), ("f32", "s32"), ("f16x2", "f16x2")))
    yield from (form(f"slct.b32.{t}", "b32", "b32", "b32", t) for t in ("s32", "f32"))
    classes = ("finite", "infinite", "number", "notanumber", "normal", "subnormal")
    yield from (form(f"testp.{name}.f32", "pred", "f32") for name in classes)


def conversion_forms():
    for d, a in product(("s8", "u8", *INTEGERS), repeat=2):
        if d != a:
            fits = bits(d) > bits(a) and (d[0], a[0]) != ("u", "s")
            for sat in ("",) if fits else ("", ".sat"):
                yield form(f"cvt{sat}.{d}.{a}", f"b{max(bits(d), 16)}", f"b{max(bits(a), 16)}")
    for t, rounding in product(FLOATS, ROUNDINGS):
        for integer in ("s32", "u32", "s64", "u64", "s16"):
            yield from (
                form(f"cvt.{rounding}.{t}.{integer}", t, integer),
                form(f"cvt.{rounding}i.{integer}.{t}", integer, t),
            )
        yield form(f"cvt.{rounding}i.{t}.{t}", t, t)
        yield from (form(f"cvt.{rounding}.{d}.{t}", d, t) for d in FLOATS if bits(d) < bits(t))
    yield from (form(f"cvt.{d}.{a}", d, a) for d, a in product(FLOATS, repeat=2) if bits(d) > bits(a))
    yield from (form(f"cvt.{options}.f32.f32", "f32", "f32") for options in ("sat", "ftz", "rni.ftz"))
    for t, options in product(("f16", "bf16"), ("rn", "rz", "rn.relu", "rn.satfinite")):
        yield form(f"cvt.{options}.{t}x2.f32", f"{t}x2", "f32", "f32")
    yield from (form(f"cvt.{options}.tf32.f32", "b32", "f32") for options in ("rna", "rna.satfinite", "rn", "rz.relu"))
    for t in ("e4m3x2", "e5m2x2"):
        yield from (form(f"cvt.rn.satfinite{relu}.{t}.f32", "b16", "f32", "f32") for relu in ("", ".relu"))
        yield from (form(f"cvt.rn.satfinite.{t}.f16x2", "b16", "f16x2"), form(f"cvt.rn.f16x2.{t}", "b32", "b16"))
    yield from (form(f"cvt.pack.sat.{t}.s32", *["s32"] * 3) for t in ("s16", "u16"))
    yield from (form(f"cvt.pack.sat.{t}.s32.b32", *["s32"] * 4) for t in ("s8", "u4"))


def warp_forms():
    for mode in ("up", "down", "bfly", "idx"):
        yield f"shfl.sync.{mode}.b32 {{d:32}}|{{d:1}}, {{b32}}, {{small}}, {{clamp}}, -1"
    yield from (form(f"vote.sync.{mode}.pred", "pred", "pred") + ", -1" for mode in ("all", "any", "uni"))
    yield from ("vote.sync.ballot.b32 {d:32}, !{pred}, -1", "match.any.sync.b32 {d:32}, {small}, -1")
    yield from (
        form(f"redux.sync.{name}", "b32", "b32") + ", -1" for name in ("add.s32", "min.s32", "max.u32", "xor.b32")
    )
    yield from ("movmatrix.sync.aligned.m8n8.trans.b16 {d:32}, {b32}", "bar.red.popc.u32 {d:32}, 1, {pred}")


FORMS = [*integer_forms(), *bit_forms(), *float_forms(), *conversion_forms(), *warp_forms()]
