import errno
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tcgen05 import runtime
from tcgen05.runtime import Bundle, BundleError, CompileError, Kernel, bundle, cache, keys, toolchain
from tests.assembling import with_cubin

pytest.importorskip("cutlass")

AFFINE = "tests.tcgen05.runtime.kernels:affine"
ROOT = Path(__file__).parents[3]


def affine(power=1):
    return runtime.compile(AFFINE, power, arch="sm_90a", block=32)


def restart():
    cache.loaded.clear()


def python(code, **environment):
    options = {"cwd": ROOT, "env": os.environ | environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], text=True, **options)


def test_a_restart_compiles_nothing_and_another_constant_does(compilations):
    first = affine()
    restart()
    assert affine() == first
    assert len(compilations) == 1
    assert affine(2).ptx != first.ptx


def test_a_truncated_entry_and_a_new_dsl_version_are_rebuilt(compilations, monkeypatch):
    first = affine()
    (entry,) = runtime.cache_directory().rglob("*.kernel")
    entry.write_bytes(entry.read_bytes()[:500])
    restart()
    assert affine() == first
    monkeypatch.setattr(toolchain, "dsl_version", lambda: "4.9.99")
    affine()
    assert len(compilations) == 3


def test_an_untested_dsl_is_refused_before_it_is_used(compilations, monkeypatch):
    monkeypatch.setattr(toolchain, "dsl_version", lambda: "4.10.0")
    with pytest.raises(CompileError, match=r"is 4\.10\.0.*tested with 4\.9 only"):
        affine()
    assert compilations == []


def test_an_unwritable_cache_warns_and_still_compiles(compilations, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TCGEN05_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.warns(UserWarning, match="set TCGEN05_CACHE_DIR"):
        assert affine().cubin


def test_a_full_disk_warns_and_leaves_no_part_behind(compilations, monkeypatch):
    def fill(path, kernel):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(bundle, "_write", fill)
    with pytest.warns(UserWarning, match="No space left"):
        assert affine().cubin
    assert {path.suffix for path in runtime.cache_directory().rglob("*.*")} <= {".lock"}


def test_a_read_only_cache_is_still_read(compilations, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError(errno.EROFS, "Read-only file system")

    first = affine()
    restart()
    monkeypatch.setattr(cache.filelock.FileLock, "acquire", refuse)  # permissions would not stop root
    assert affine() == first
    assert len(compilations) == 1


def test_a_process_killed_while_writing_leaves_a_cache_that_works(compilations):
    code = f"""
import os, signal
from tcgen05 import runtime
from tcgen05.runtime import bundle
bundle._write = lambda path, kernel: (path.write_bytes(b"PK"), os.kill(os.getpid(), signal.SIGKILL))
runtime.compile({AFFINE!r}, 1, arch="sm_90a", block=32)
"""
    assert python(code).wait(timeout=120) == -signal.SIGKILL
    assert len(list(runtime.cache_directory().rglob("*.partial"))) == 1
    assert affine().name == AFFINE
    assert list(runtime.cache_directory().rglob("*.partial")) == []


def test_any_damaged_byte_of_a_bundle_is_harmless_or_reported(tmp_path):
    kernel = Kernel(
        "m:k", "sm_90a", "k", "text " * 9, b"code", (runtime.Parameter("x", "pointer", 8),), (1, 1, 1), key="k"
    )
    path = Bundle(tmp_path).add(kernel)
    whole, reported = path.read_bytes(), 0
    for index, flip in itertools.product(range(len(whole)), (0x06, 0xFF)):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ flip]) + whole[index + 1 :])
        try:
            assert Bundle(tmp_path).find("k") == kernel
        except BundleError:
            reported += 1
    assert reported > len(whole)
    Bundle(tmp_path).path("other").write_bytes(whole)
    with pytest.raises(BundleError, match="holds another kernel"):
        Bundle(tmp_path).find("other")


def test_eight_processes_on_an_empty_cache_compile_once(tmp_path):
    code = f"""
from tcgen05 import runtime
store = runtime.cache._store
runtime.cache._store = lambda kernel: (print("assembled"), store(kernel))
print(runtime.compile({AFFINE!r}, 1, arch="sm_90a", block=32).entry)
"""
    processes = [python(code, TCGEN05_CACHE_DIR=str(tmp_path)) for _ in range(8)]
    words = sorted(word for process in processes for word in process.communicate()[0].split())
    assert words == ["affine_0"] * 8 + ["assembled"]


def test_sm_110_gets_what_its_driver_loads():
    kernel = with_cubin(runtime.compile(AFFINE, 1, arch="sm_110a", block=32))
    assert ".target sm_110a" in kernel.ptx
    assert re.search(r"\.target\s+sm_110a", kernel.sass())


def test_a_new_field_with_a_default_leaves_keys_as_they_were():
    def spelled(**fields):
        config = dataclass(type("Config", (), fields))(tile=64)
        return keys.Key(config).text

    newer = spelled(__annotations__={"tile": int, "stages": int}, stages=4)
    assert newer == spelled(__annotations__={"tile": int}) == "Config(tile=64)"


def test_a_bundle_runs_where_the_dsl_is_not_installed(tmp_path):
    Bundle(tmp_path / "bundle").add(affine(3))
    code = f"""
import importlib.metadata, sys
sys.modules["cutlass"] = None
def absent(name): raise importlib.metadata.PackageNotFoundError(name)
importlib.metadata.version = absent
import numpy as np
from tcgen05 import runtime
x, y = np.float32([2]), np.float32([0])
runtime.Simulator().run(runtime.Launch(runtime.compile({AFFINE!r}, 3, arch="sm_90a", block=32), [x, y, (1, 0, 0), 1]))
print(y[0])
runtime.compile({AFFINE!r}, 4, arch="sm_90a", block=32)
"""
    output, errors = python(code, TCGEN05_BUNDLE=str(tmp_path / "bundle")).communicate()
    assert output.strip() == "8.0"
    assert "is in no bundle, and compiling it needs the CuTe DSL" in errors


def test_a_bundle_of_format_1_opens_whole(tmp_path):
    fields = {"version": 1, "name": "m:k", "arch": "sm_90a", "entry": "k_0", "block": [64, 1, 1], "shared_bytes": 16}
    fields |= {"parameters": [{"name": "x", "kind": "pointer", "nbytes": 8}], "key": "m:k sm_90a ()", "source": "ab"}
    with zipfile.ZipFile(tmp_path / "m-k-17d1bf1cd5cb35c5.kernel", "w") as archive:
        for name, content in {"kernel.json": json.dumps(fields), "kernel.ptx": "text", "kernel.cubin": b"\1"}.items():
            archive.writestr(name, content)
    parameters = (runtime.Parameter("x", "pointer", 8),)
    expected = Kernel("m:k", "sm_90a", "k_0", "text", b"\1", parameters, (64, 1, 1), 16, "m:k sm_90a ()", "ab")
    assert list(Bundle(tmp_path)) == [expected]
    assert Bundle(tmp_path).find("m:k sm_90a ()") == expected


def test_damaged_newer_and_missing_bundles_say_so(compilations, tmp_path, monkeypatch):
    shipped = Bundle(tmp_path / "bundle")
    path = shipped.add(affine())
    content = bytearray(path.read_bytes())
    content[200] ^= 0xFF
    path.write_bytes(content)
    monkeypatch.setenv("TCGEN05_BUNDLE", str(shipped.folder))
    restart()
    with pytest.raises(BundleError, match="is damaged"):
        affine()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("kernel.json", '{"version": 2}')
    with pytest.raises(BundleError, match=r"has format 2.*upgrade"):
        affine()
    monkeypatch.setenv("TCGEN05_BUNDLE", str(tmp_path / "typo"))
    with pytest.raises(BundleError, match="not a folder"):
        affine()


def untyped(x):
    pass


@pytest.mark.parametrize(
    ("kernel", "constants", "options", "message"),
    [
        (AFFINE, (), {}, r"Constexpr parameters \['power'\] and was given 0"),
        (AFFINE, (1,), {"shared_bytes": 300_000}, "at most 232448"),
        ("tests.nowhere:kernel", (), {}, "cannot find the kernel"),
        (untyped, (), {}, "parameter 'x'.*Global"),
    ],
)
def test_what_cannot_be_compiled_is_explained(kernel, constants, options, message):
    with pytest.raises(CompileError, match=message):
        runtime.compile(kernel, *constants, arch="sm_90a", block=32, **options)
