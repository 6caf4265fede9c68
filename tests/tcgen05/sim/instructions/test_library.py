"""`printf` and `assert`, called as compilers call them."""

import numpy as np
import pytest

from tcgen05 import sim
from tests.tcgen05.sim.snippets import fails, module


def string(name, text):
    return f".global .b8 {name}[{len(text) + 1}] = {{{', '.join(map(str, text.encode()))}}};"


def call(function, *values):
    passed = "".join(f".param .b64 a{n}; st.param.b64 [a{n}], {value};" for n, value in enumerate(values))
    names = ", ".join(f"a{n}" for n in range(len(values)))
    return f"{{ {passed} .param .b32 result; call.uni (result), {function}, ({names}); }}"


@pytest.mark.parametrize(
    ("text", "stores", "printed"),
    [
        ("%d,", "st.local.b32 [stack], %t;", "0,1,"),
        ("%3d|%u|%#x|%%", "st.local.v4.b32 [stack], {-7, -1, 255, 0};", " -7|4294967295|0xff|%" * 2),
        ("%c %.2f ", "st.local.b32 [stack], 65; st.local.f64 [stack+8], 2.5;", "A 2.50 " * 2),
        ("%lld %-5s|", "st.local.b64 [stack], -4294967296; st.local.b64 [stack+8], word;", "-4294967296 word |" * 2),
        ("%*d %p", "st.local.v4.b32 [stack], {4, 9, 16, 0};", "   9 0x10" * 2),
    ],
)
def test_printf(text, stores, printed):
    body = f""".local .align 16 .b8 stack[16]; {stores} cvta.local.u64 %q0, stack; {call("vprintf", "text", "%q0")}"""
    ptx = module(body, before=string("text", text) + string("word", "word"))
    report = sim.run(ptx, [np.zeros(1)], grid=1, block=2)
    assert (report.output, report.warnings) == (printed, [])


def test_a_failed_assertion_gives_its_text_and_what_was_printed_before():
    body = call("vprintf", "text", 0) + call("__assertfail", "text", "file", 12, 0, 1)
    before = string("text", "x > 0") + string("file", "k.cu")
    assert fails("launch", "`x > 0` at k.cu:12", body, before=before, block=1).output == "x > 0"
