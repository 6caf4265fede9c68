from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from tcgen05 import runtime
from tcgen05.cli import app


def report():
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 0
    return {line[:20].strip(): line[20:] for line in result.output.splitlines()}


def test_it_reports_versions_and_where_kernels_run():
    lines = report()
    assert lines["numpy"][0].isdigit()
    assert runtime.executor_like("sm_100a").name in lines["tcgen05 kernels"]


def test_it_reports_a_bad_cache_and_bundle_instead_of_failing(tmp_path, monkeypatch):
    (tmp_path / "x.kernel").write_text("not an archive")
    monkeypatch.setenv("TCGEN05_CACHE_DIR", str(tmp_path / "x.kernel" / "cache"))
    monkeypatch.setenv("TCGEN05_BUNDLE", str(tmp_path))
    lines = report()
    assert "not writeable" in lines["cache"]
    assert "is damaged" in lines["bundle"]


def test_it_says_when_the_virtual_gpu_lacks_a_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "needs a C compiler" in report()["tcgen05 run"]


@pytest.mark.parametrize(
    ("present", "wanted", "fits"),
    [
        ("sm_103a", "sm_100a", True),
        ("sm_90a", "sm_100a", False),
        ("sm_90a", "sm_120a", True),
        ("sm_86", "sm_90a", False),
    ],
)
def test_a_gpu_is_used_only_if_it_has_the_instructions(monkeypatch, present, wanted, fits):
    monkeypatch.setattr(runtime.Gpu, "find", lambda: SimpleNamespace(arch=present))
    assert runtime.executor_like(wanted).arch == (present if fits else wanted)
