"""What is installed that decides a kernel's code: the DSL, and our own files. Nothing here loads the DSL."""

import functools
import hashlib
import importlib.metadata
import os
import time
from pathlib import Path

from tcgen05.runtime.errors import CompileError

_TESTED_DSL = "4.9"
_BACK_ENDS = ("nvidia-cutlass-dsl-libs-cu12", "nvidia-cutlass-dsl-libs-cu13")
# The DSL's settings that say where files go, or that `compile` overrides. Any other may change the code.
_HARMLESS_SETTINGS = {f"CUTE_DSL_{name}" for name in ("ARCH", "CACHE_DIR", "DUMP_DIR", "KEEP", "LIBS", "LINEINFO")}

_ROOT = Path(__file__).parents[2]
_TOOLKIT = ("descriptors", "tmem", "tcgen05")
_NEVER_TRACED = {"cli", "pictures", "runtime", "sim", "virtual"}  # folders of tcgen05 that no intrinsic imports
_COMPILER = _ROOT / "tcgen05" / "runtime" / "compiler.py"


def digest(*parts: str | bytes) -> str:
    encoded = (part if isinstance(part, bytes) else part.encode(errors="surrogateescape") for part in parts)
    return hashlib.sha256(b"\0".join(encoded)).hexdigest()[:24]


def dsl_version() -> str | None:
    return _version("nvidia-cutlass-dsl")


def check_dsl_version() -> None:
    version = dsl_version() or ""
    if version.split(".")[:2] != _TESTED_DSL.split("."):
        raise CompileError(
            f"nvidia-cutlass-dsl is {version}, but tcgen05 is tested with {_TESTED_DSL} only, and the DSL's internals "
            f"change between releases: pip install 'nvidia-cutlass-dsl=={_TESTED_DSL}.*'"
        )


def describe() -> str:
    """The DSL's version, its back ends and its settings."""
    names = sorted(name for name in os.environ if name.startswith("CUTE_DSL_") and name not in _HARMLESS_SETTINGS)
    return repr((dsl_version(), *map(_version, _BACK_ENDS), *((name, os.environ[name]) for name in names)))


@functools.cache
def source_digest(sources: tuple[Path, ...]) -> str:
    """A digest of every file that can change the code of our own kernels: the toolkit's, and those in `sources`."""
    return digest(*(path.read_bytes() for path in _source_files(sources)))


def sources_are_as_imported(sources: tuple[Path, ...]) -> bool:
    """False once one of those files has been saved since this process began, which may have imported either text."""
    try:
        return all(path.stat().st_ctime < _PROCESS_START for path in _source_files(sources))
    except FileNotFoundError:
        return False


@functools.cache
def _source_files(sources: tuple[Path, ...]) -> list[Path]:
    toolkit = (path for package in _TOOLKIT for path in (_ROOT / package).rglob("*.py"))
    traced = [path for path in toolkit if path.relative_to(_ROOT).parts[1] not in _NEVER_TRACED]
    given = [path for source in sources for path in (sorted(source.rglob("*.py")) if source.is_dir() else [source])]
    return [*sorted(traced), _COMPILER, *given]


@functools.cache
def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _process_start() -> float:
    """In seconds since the epoch. Field 22 of Linux's record has it in ticks since the machine started.

    It is rounded up to the next tick, which still comes before Python imports anything.
    """
    fields_from_third = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - (int(fields_from_third[19]) + 1) / os.sysconf("SC_CLK_TCK")
    return time.time() - age


_PROCESS_START = _process_start()
