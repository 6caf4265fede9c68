"""`tcgen05 doctor`: what is installed, and what can run here."""

import importlib.metadata
import os
import platform
import shlex
from collections.abc import Iterator
from pathlib import Path

import typer

from descriptors import DescriptorError
from tcgen05.cli.files import can_write_in

_PACKAGES = {
    "tcgen05": "",
    "nvidia-cutlass-dsl": "kernels come only from a bundle",
    "cuda-bindings": "no GPU can be used",
    "numpy": "",
    "ml_dtypes": "",
    "torch": "optional: tensors, and `tcgen05-gemm bench`",
    "triton": "optional: its kernels in the simulator and the benchmark",
    "nvmath-python": "optional: the cuBLASLt backend",
}
_KERNEL_FAMILIES = {"tcgen05 kernels": "sm_100a", "wgmma kernels": "sm_90a", "mma.sync kernels": "sm_80"}


def doctor() -> None:
    """Report versions, the GPU, the kernel cache, and where each kind of kernel would run."""
    for label, text in (*machine(), _virtual_gpu(), *_storage()):
        typer.echo(f"{label:<20}{text}")


def machine() -> list[tuple[str, str]]:
    """The versions and the GPU, as pairs of a label and its text."""
    return [*_versions(), *_hardware()]


def _versions() -> Iterator[tuple[str, str]]:
    yield "python", platform.python_version()
    for package, consequence in _PACKAGES.items():
        try:
            yield package, importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            yield package, f"not installed ({consequence})" if consequence else "not installed"


def _hardware() -> Iterator[tuple[str, str]]:
    from tcgen05 import runtime  # `tcgen05 decode` starts faster without it

    try:
        gpu = runtime.Gpu.get()
        yield "GPU", f"{gpu.name}: {gpu.arch}, {gpu.sm_count} SMs"
    except runtime.DriverError as error:
        yield "GPU", f"none: {error}"
    except DescriptorError as error:
        yield "GPU", f"unusable, so ask for the simulator by name: {error}"
        return
    for family, arch in _KERNEL_FAMILIES.items():
        executor = runtime.executor_like(arch)
        yield family, f"run {'on' if isinstance(executor, runtime.Gpu) else 'in'} {executor.name}"


def _virtual_gpu() -> tuple[str, str]:
    from find_libpython import find_libpython

    from tcgen05.virtual.launcher import library

    try:
        compiler = shlex.join(library.c_compiler())
    except library.CannotStart as error:
        return "tcgen05 run", f"unusable: {error}"
    limit = "" if find_libpython() else "; for Python programs only, since this Python has no shared libpython"
    return "tcgen05 run", f"ready, with the C compiler `{compiler}`{limit}"


def _storage() -> Iterator[tuple[str, str]]:
    from tcgen05 import runtime

    cache = runtime.cache_directory()
    sizes = [path.stat().st_size for path in cache.glob("*/*.kernel")]
    trouble = "" if can_write_in(cache) else "; not writeable, so set TCGEN05_CACHE_DIR"
    yield "cache", f"{cache}: {len(sizes)} kernels, {sum(sizes) / 2**20:.1f} MiB{trouble}"
    if folder := os.environ.get("TCGEN05_BUNDLE"):
        try:
            targets = [kernel.arch for kernel in runtime.Bundle(Path(folder))]
            yield "bundle", f"{folder}: {len(targets)} kernels for {', '.join(sorted(set(targets))) or 'no target'}"
        except runtime.BundleError as error:
            yield "bundle", f"unusable: {error}"
    else:
        yield "bundle", "none (TCGEN05_BUNDLE is not set)"
