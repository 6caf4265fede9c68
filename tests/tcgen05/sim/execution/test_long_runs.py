"""Endless loops are named, long ones finish, and the user hears how far they have come."""

import io
import re

import numpy as np
import pytest

from tcgen05.sim.execution import progress, watchdog
from tests.tcgen05.sim.snippets import fails, run


@pytest.mark.parametrize(
    "body", ["", "add.u32 %t, %t, 1;", "bar.sync 0; st.global.b32 [%out], %t;", "atom.global.add.u32 %r0, [%out], 1;"]
)
def test_an_endless_loop(body):
    error = fails(
        "limit",
        "raise max_steps",
        f"again: {body} setp.ne.u32 %p0, %cta, 999; @%p0 bra again;",
        block=64,
        grid=100,
        max_steps=2000,
    )
    assert error.sites[0].ptx_line == 10


def test_a_loop_with_no_way_out_is_seen_long_before_the_limit():
    fails("limit", "no branch leads out", "again: add.u32 %r0, %t, 1; bra again;", max_steps=10**12)


def test_a_long_loop_that_makes_output_is_not_endless():
    body = """mov.u32 %r0, 0; again: st.global.b32 [%out], 1; add.u64 %out, %out, 128; add.u32 %r0, %r0, 1;
    setp.lt.u32 %p0, %r0, 2000; @%p0 bra again;"""
    assert run(body, out=np.zeros(64000, np.int32), max_steps=2000).all()


def counted(name, counter, count, body):
    return f"""mov.u32 {counter}, 0; {name}: {body}
    add.u32 {counter}, {counter}, 1; setp.lt.u32 %p0, {counter}, {count}; @%p0 bra {name};"""


def test_a_loop_that_reads_its_input_again_for_each_result_is_not_endless():
    """As a persistent GEMM does. The outer loop ends on a float, so only the work shows that it gets anywhere."""
    read = "mad.wide.u32 %q0, %r1, 4, %base; ld.global.b32 %r2, [%q0]; add.u32 %r3, %r3, %r2;"
    body = f"""mov.u32 %r3, 0; mov.f32 %r4, 0.0; tile: {counted("step", "%r1", 500, read)}
    st.global.b32 [%out+2048], %r3; add.u64 %out, %out, 128;
    add.f32 %r4, %r4, 1.0; setp.lt.f32 %p1, %r4, 4.0; @%p1 bra tile;"""
    assert run(body, out=np.ones(1024, np.int32), max_steps=1000)[512:640:32].tolist() == [500, 1000, 1500, 2000]


def test_a_counted_loop_that_touches_no_memory_is_not_endless():
    assert run(counted("again", "%r0", 9000, "") + "st.global.b32 [%out], %r0;", max_steps=2000)[0] == 9000


@pytest.mark.parametrize(
    "body",
    [
        f"again: {counted('inner', '%r0', 5000, '')} setp.ne.u32 %p1, %cta, 9; @%p1 bra again;",
        "mov.u32 %r0, 0; again: add.u32 %r0, %r0, 2; setp.ne.u32 %p0, %r0, 1001; @%p0 bra again;",
        "mov.u32 %r0, 0; again: sub.u32 %r0, %r0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra again;",
        """mov.u32 %r0, 0; again: add.u32 %r0, %r0, 1; and.b32 %r1, %r0, 255; mad.wide.u32 %q0, %r1, 4, %base;
        ld.global.b32 %r2, [%q0]; st.global.b32 [%q0], %r2; setp.eq.u32 %p0, %r2, 0; @%p0 bra again;""",
    ],
)
def test_a_loop_that_only_seems_busy_is_endless(body):
    fails("limit", "looks endless", body, max_steps=2000)


def test_an_endless_loop_of_slow_instructions_is_named_by_the_time_it_takes(monkeypatch):
    monkeypatch.setattr(watchdog, "SECONDS", 0.05)
    body = "again: atom.global.add.u32 %r0, [%base], 1; setp.ne.u32 %p0, %r0, -1; @%p0 bra again;"
    error = fails("limit", "looks endless", body)
    assert int(re.search(r"in (\S+) instructions", error.message)[1].replace(",", "")) < watchdog.DEFAULT_STEPS / 10


FILL = counted("again", "%r0", 400, "st.global.b32 [%out], 1; add.u64 %out, %out, 128;")


@pytest.fixture
def impatient(monkeypatch):
    for name in ("DELAY_SECONDS", "LOG_DELAY_SECONDS", "_REFRESH_SECONDS", "_LOG_SECONDS", "_LONG_SECONDS"):
        monkeypatch.setattr(progress, name, 0)
    monkeypatch.setattr(progress.Progress, "_has_advised", False)


def test_a_short_run_is_silent(capsys):
    run("", progress=True)
    assert capsys.readouterr().err == ""


def test_a_long_run_logs_its_share_and_advises_once(impatient, capsys):
    out = np.zeros(400 * 32, np.int32)
    run(FILL, out=out, progress=False)
    assert capsys.readouterr().err == ""
    run(FILL, out=out)
    run(FILL, out=out)
    log = capsys.readouterr().err
    assert log.count("smaller problem") == 1
    assert any(20 < int(share) < 80 for share in re.findall(r"simulating: (\d+)% done, .* left", log))


def test_ctrl_c_takes_the_bar_down_and_says_what_is_left(impatient, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr(watchdog.Watchdog, "check", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        run(FILL, out=np.zeros(400 * 32, np.int32))
    assert "partly written" in caught.value.__notes__[0]
    assert "\x1b[?25h" in terminal.getvalue().partition("simulating")[2]  # the cursor is shown again
