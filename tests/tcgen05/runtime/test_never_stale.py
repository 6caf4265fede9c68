"""Whatever a user's kernel or activation depends on, a change to it never brings back the old kernel."""

import functools
import json
import os
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import gemm
from tcgen05 import runtime
from tcgen05.runtime import Bundle, BundleError, CompileError, Launch, Simulator, toolchain

cutlass = pytest.importorskip("cutlass")

from tcgen05.ptx import Global  # noqa: E402

ROOT = Path(__file__).parents[3]

# Each way of depending on a value contributes one bit to the factor, so a stale kernel shows which way it was.
SUBJECT = """
import functools, importlib, os, pathlib, sys, types
import cutlass, numpy as np
from cutlass import Float32, cute
import gemm, helper
from tcgen05 import runtime
from tcgen05.ptx import Global

GLOBAL, LIST, ARRAY, SPACE = 0, [0], np.zeros(1), types.SimpleNamespace(value=0)
class Class: value = 0
def attribute(): return attribute.value
def default(value=0, *, keyword=0): return value + 2 * keyword
def adding(value):
    return lambda function: functools.wraps(function)(lambda: function() + value)
def zero(): return 0
attribute.value, decorated, look_alike = 0, zero, 1

def edit_helper(value):
    pathlib.Path(helper.__file__).write_text(f"def value(): return {value}")
    importlib.reload(helper)

WAYS = {
    "default": lambda v: setattr(default, "__defaults__", (v,)),
    "keyword": lambda v: default.__kwdefaults__.update(keyword=v),
    "global": lambda v: globals().update(GLOBAL=v),
    "list": lambda v: LIST.__setitem__(0, v),
    "array": lambda v: ARRAY.fill(v),
    "instance": lambda v: setattr(SPACE, "value", v),
    "class": lambda v: setattr(Class, "value", v),
    "function": lambda v: setattr(attribute, "value", v),
    "decorator": lambda v: globals().update(decorated=adding(v)(zero)),
    "module": edit_helper,
    "environment": lambda v: os.environ.update(SUBJECT_BIT=str(v)),
    "type": lambda v: globals().update(look_alike=[1] if v else (1,)),
}

def factor(constant):
    bits = [GLOBAL, LIST[0], int(ARRAY[0]), SPACE.value, Class.value, attribute(), decorated(), helper.value()]
    bits += [int(os.environ["SUBJECT_BIT"]), isinstance(constant, list)]
    return float(default() + sum(bit << place for place, bit in enumerate(bits, 2)))

@cute.kernel
def kernel(constant: cutlass.Constexpr, out: Global[Float32]):
    out[0] = Float32(factor(constant))

def activation(x):
    return x * factor(look_alike)

def results(state):
    for way, change in enumerate(WAYS.values()):
        change(state >> way & 1)
    out, one = np.zeros(1, np.float32), np.ones((1, 1), np.float16)
    runtime.Simulator().run(runtime.Launch(runtime.compile(kernel, look_alike, arch="sm_90a", block=1), [out]))
    options = {"bias": one[0], "activation": activation, "out_dtype": "float32", "backend": "sim"}
    return [float(out[0]), float(gemm.matmul(one[:, :0], one[:0], **options)[0, 0])]  # K = 0 compiles quickest
"""
WAYS = 12


def python(code, folder, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"} | environment
    done = subprocess.run(
        [sys.executable, *code], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_seeded_walk_through_changes_in_two_processes(compilations, tmp_path):
    (tmp_path / "subject.py").write_text(SUBJECT)
    (tmp_path / "helper.py").write_text("def value(): return 0")
    choices, state = random.Random(0), 0
    for _ in range(2):
        walk = [state := state ^ 1 << way for way in choices.sample(range(WAYS), WAYS)]
        walk += choices.sample(walk, 3)
        code = f"import subject; print([subject.results(state) for state in {walk}])"
        assert json.loads(python(["-c", code], tmp_path)) == [[state, state] for state in walk]


def test_a_helper_saved_between_import_and_compile_poisons_no_later_process(compilations, tmp_path):
    (tmp_path / "helper.py").write_text("VALUE = 2")
    (tmp_path / "main.py").write_text(
        "import helper, pathlib, numpy, gemm\n"
        "pathlib.Path('helper.py').write_text('VALUE = 3')\n"
        "a = numpy.ones((1, 8), 'float16')\n"
        "print(gemm.matmul(a, a.T, activation=lambda x: x * helper.VALUE, backend='sim')[0, 0])"
    )
    assert [python(["main.py"], tmp_path).strip() for _ in range(2)] == ["16.0", "24.0"]


@pytest.mark.parametrize(("first_line", "encoding"), [("", "utf-8-sig"), ("# coding: latin-1", "latin-1")])
def test_scripts_in_any_encoding_and_folders_of_any_name(tmp_path, first_line, encoding):
    (tmp_path / "o'brien's files").mkdir()
    (tmp_path / "main.py").write_text(
        f"{first_line}\nfrom cutlass import Int32, cute  # caf\u00e9\n"
        "from tcgen05 import ptx, runtime\n"
        "@cute.kernel\ndef kernel(out: ptx.Global[Int32]):\n    out[0] = 7\n"
        "print(runtime.compile(kernel, arch='sm_90a', block=1).entry)",
        encoding,
    )
    settings = {"TMPDIR": str(tmp_path / "o'brien's files"), "HOME": str(tmp_path), "TCGEN05_CACHE_DIR": "~/kernels"}
    assert python(["main.py"], tmp_path, **settings).startswith("kernel")
    assert len(list((tmp_path / "kernels").rglob("*.kernel"))) == 1


def test_a_fork_while_another_thread_compiles(compilations, tmp_path):
    code = """
import os, signal, threading, time
from cutlass import Constexpr, Int32, cute
from tcgen05 import ptx, runtime
tracing = threading.Event()

@cute.kernel
def kernel(pause: Constexpr, out: ptx.Global[Int32]):
    tracing.set()
    time.sleep(pause)
    out[0] = 7

threading.Thread(target=lambda: runtime.compile(kernel, 1, arch="sm_90a", block=1)).start()
tracing.wait()
if os.fork() == 0:
    signal.alarm(60)
    runtime.compile(kernel, 0, arch="sm_90a", block=1)
    os._exit(0)
print(os.wait()[1])
"""
    (tmp_path / "main.py").write_text(code)
    assert python(["main.py"], tmp_path).strip() == "0"


def test_our_kernels_need_no_dsl_until_a_file_that_shapes_them_changes(compilations, tmp_path):
    copy = tmp_path / "copy"
    for package in ("descriptors", "tmem", "tcgen05", "gemm"):
        shutil.copytree(ROOT / package, copy / package)
    code = """
import sys
from gemm.kernels.configs import DirectConfig
from gemm.launches import compile_config
{}
print(compile_config(DirectConfig(arch="sm_90a")).source, "cutlass" in sys.modules)
"""

    def compiled(after_import=""):
        return python(["-c", code.format(after_import)], copy, PYTHONPATH=str(copy)).split()

    first, _ = compiled()
    for bystander in ("tcgen05/sim/api.py", "tcgen05/runtime/gpu.py", "gemm/api.py"):
        (copy / bystander).write_text((copy / bystander).read_text() + "# edited\n")
    assert compiled() == [first, "False"]
    # This process has the old text in memory, so it must store nothing under the new text's digest.
    during, _ = compiled("open('descriptors/integers.py', 'a').write('# edited')")
    after, used_dsl = compiled()
    assert (len({first, during, after}), used_dsl) == (3, "True")


def test_the_back_end_and_the_dsl_settings_are_in_the_digest(monkeypatch):
    before = toolchain.describe()
    monkeypatch.setenv("CUTE_DSL_DUMP_DIR", "elsewhere")
    assert toolchain.describe() == before
    monkeypatch.setenv("CUTE_DSL_ENABLE_ASSERTIONS", "1")
    with_assertions, real = toolchain.describe(), toolchain._version
    monkeypatch.setattr(toolchain, "_version", lambda name: "4.9.1" if name.endswith("cu13") else real(name))
    assert len({before, with_assertions, toolchain.describe()}) == 3


ONES = np.ones((1, 8), np.float16)


def activated(function):
    return gemm.matmul(ONES, ONES.T, activation=function, backend="sim")[0, 0]


@dataclass
class Scale:
    factor: float

    def __call__(self, x):
        return x * self.factor


@cutlass.cute.jit
def halved_above_four(x):
    if x > 4:
        x = x * 0.5
    return x


def test_inline_lambdas_and_plain_dataclasses_compile_once(compilations):
    assert [activated(lambda x: x + 1) for _ in range(3)] == [9, 9, 9]
    assert [activated(Scale(factor)) for factor in (2, 3, 2)] == [16, 24, 16]
    assert len(compilations) == 3
    assert activated(halved_above_four) == 4


def test_a_held_plan_keeps_its_kernel(compilations):
    scale = Scale(2)
    held = gemm.plan(ONES, ONES.T, activation=scale, backend="sim")
    scale.factor = 3
    assert (held(ONES, ONES.T)[0, 0], activated(scale), held(ONES, ONES.T)[0, 0]) == (16, 24, 16)


def writes(value):
    @cutlass.cute.kernel
    def write(out: Global[cutlass.Int32]):
        out[0] = value

    return write


def written_by(kernel):
    out = np.zeros(1, np.int32)
    Simulator().run(Launch(runtime.compile(kernel, arch="sm_90a", block=1), [out]))
    return out[0]


def test_closures_of_one_factory_are_each_their_own_in_the_cache_and_in_a_bundle(compilations, tmp_path):
    assert [written_by(writes(value)) for value in (3, 4, 3)] == [3, 4, 3]
    assert len(compilations) == 2
    bundle, name = Bundle(tmp_path / "bundle"), f"{__name__}:writes.<locals>.write"
    bundle.add(runtime.compile(writes(3), arch="sm_90a", block=1))
    with runtime.only_from(bundle):
        assert written_by(name) == 3
    bundle.add(runtime.compile(writes(4), arch="sm_90a", block=1))
    with runtime.only_from(bundle):
        assert [written_by(writes(value)) for value in (3, 4)] == [3, 4]
        with pytest.raises(CompileError, match="is in no bundle"):
            written_by(writes(5))
        with pytest.raises(BundleError, match=r"has 2 kernels.*a name of its own"):
            written_by(name)


def test_with_no_dsl_an_activation_is_served_by_its_name_and_a_lambda_is_refused(compilations, tmp_path, monkeypatch):
    activated(halved_above_four)
    activated(Scale(2))
    adding = [lambda x, term=term: x + term for term in (1, 2)]
    activated(adding[0])
    for path in runtime.cache_directory().rglob("*.kernel"):
        shutil.copy(path, tmp_path)
    monkeypatch.setenv("TCGEN05_BUNDLE", str(tmp_path))
    monkeypatch.setattr(toolchain, "dsl_version", lambda: None)
    assert (activated(halved_above_four), activated(Scale(2))) == (4, 16)
    for other in (Scale(3), adding[0], adding[1]):
        with pytest.raises(CompileError):
            activated(other)


def test_a_decorator_that_tracing_would_skip_is_refused():
    decorated = functools.wraps(writes(1))(lambda out: None)
    with pytest.raises(CompileError, match=r"has a decorator besides @cute\.kernel"):
        written_by(decorated)
