"""Building the shim: libraries with the names and the functions of NVIDIA's, which pass each call to Python."""

import hashlib
import importlib.metadata
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

DRIVER, RUNTIME, CUTE_RUNTIME = "libcuda.so.1", "libcudart.so.13", "libcute_dsl_runtime.so"
_OTHER_NAMES = {"libcuda.so": DRIVER, CUTE_RUNTIME: DRIVER, "libcudart.so": RUNTIME}
_SOURCES = Path(__file__).with_name("shim")
_CALLS = Path(__file__).parents[1] / "calls"
_VERSIONS, _PER_THREAD = ("", "_v2", "_v3"), ("_ptsz", "_ptds")

# Functions that we lack, and that cuda-python does not list.
_UNLISTED = """
    __cudaRegisterHostVar __cudaRegisterUnifiedTable cudaSetValidDevices
    cudaGraphAddMemcpyNodeFromSymbol cudaGraphAddMemcpyNodeToSymbol
    cudaGraphMemcpyNodeSetParamsFromSymbol cudaGraphMemcpyNodeSetParamsToSymbol
    cudaGraphExecMemcpyNodeSetParamsFromSymbol cudaGraphExecMemcpyNodeSetParamsToSymbol
"""


class CannotStart(OSError):
    """The run cannot begin. The message gives the remedy."""


def c_compiler() -> list[str]:
    """The command that builds the shim."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise CannotStart("the virtual GPU needs Linux on x86-64 or AArch64: use a container or WSL")
    for command in [shlex.split(os.environ["CC"])] if os.environ.get("CC") else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    raise CannotStart(
        "the virtual GPU needs a C compiler, once, to build its stand-in for the driver: "
        "install gcc or clang (`apt install gcc`), or set CC to one"
    )


def shim_folder(cache: Path) -> Path:
    """The folder that holds the libraries, which are built if they are not there."""
    inputs = [Path(__file__), *sorted(_SOURCES.glob("*.[ch]")), *sorted(_CALLS.glob("*.py"))]
    identity = ([path.read_bytes() for path in inputs], importlib.metadata.version("cuda-bindings"), platform.machine())
    folder = cache / f"shim-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"
    cache.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache / "shim.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                _build(Path(scratch, "shim")).rename(folder)
    return folder


def _build(folder: Path) -> Path:
    shutil.copytree(_SOURCES, folder)
    driver, runtime = _definitions()
    (folder / "driver.c").write_text(driver)
    (folder / "runtime.c").write_text(runtime)
    (folder / "runtime.map").write_text(f"{RUNTIME} {{ global: *; }};")  # executables ask for this version
    for library, inputs in (
        (DRIVER, ["bridge.c", "driver.c", "-ldl"]),
        (RUNTIME, ["nvcc.c", "runtime.c", "-Wl,--version-script=runtime.map", DRIVER]),
    ):
        flags = ["-std=gnu11", "-w", "-shared", "-fPIC", "-pthread", f"-Wl,-soname,{library}", "-o", library]
        command = [*c_compiler(), *flags, *inputs]
        built = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if built.returncode:
            raise CannotStart(
                f"the C compiler could not build the virtual GPU: `{shlex.join(command)}` said\n{built.stderr}"
            )
    for name, library in _OTHER_NAMES.items():
        (folder / name).symlink_to(library)
    return folder


def _definitions() -> tuple[str, str]:
    """The C source of the driver's functions, and of the runtime's."""
    from cuda.bindings import cydriver, cyruntime

    from tcgen05.virtual.calls.table import CALLS

    listed = [*cydriver.__pyx_capi__, *cyruntime.__pyx_capi__, *_UNLISTED.split()]
    names = sorted({name for name in listed if re.match("(__)?cu", name)} | set(CALLS))
    runtime = [name for name in names if re.match("(__)?cuda[A-Z]", name)]
    driver = sorted(set(names) - set(runtime))
    # The CuTe DSL's host code calls CUDA's functions with an underscore in front.
    for_the_dsl = {f"_{name}" for name in CALLS if name.startswith("cu")} - set(CALLS)
    return (
        "\n".join([*_define(driver, set(CALLS)), *(f"ANSWERED({name})" for name in sorted(for_the_dsl))]),
        "\n".join(_define(runtime, set(CALLS))),
    )


def _define(names: Iterable[str], answered: set[str]) -> Iterator[str]:
    yield '#include "shim.h"'
    defined = set(answered)
    for name in names:
        if name in answered:
            yield f"ANSWERED({name}) ANSWERED({name}_ptsz) ALIAS({name}_ptds, {name}_ptsz)"
        lacking = [name + version for version in _VERSIONS if name + version not in defined]
        defined.update(lacking)
        yield f'LACKING(no_{name}, "{name}{"" if name not in answered else " in this version"}")'
        yield from (f"ALIAS({variant}{suffix}, no_{name})" for variant in lacking for suffix in ("", *_PER_THREAD))
