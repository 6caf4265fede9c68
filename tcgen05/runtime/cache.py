"""`compile`: find a kernel in memory, in the bundle or on disk, and only then ask the DSL for it."""

import contextlib
import contextvars
import os
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from descriptors import architecture
from tcgen05.runtime import fingerprint
from tcgen05.runtime.bundle import Bundle
from tcgen05.runtime.errors import BundleError, CompileError
from tcgen05.runtime.kernel import Kernel, as_dims

_TESTED_DSL = "4.9"
_LOCK_SECONDS = 120  # after this, a stuck holder costs a second compilation rather than a hang

_loaded: dict[tuple[str, str], Kernel] = {}
_only: contextvars.ContextVar[Bundle | None] = contextvars.ContextVar("only", default=None)


def cache_directory() -> Path:
    """Where compiled kernels are kept: `TCGEN05_CACHE_DIR`, or the user's cache folder. It is safe to delete."""
    return Path(os.environ.get("TCGEN05_CACHE_DIR") or platformdirs.user_cache_dir("tcgen05"))


@contextlib.contextmanager
def only_from(bundle: Bundle) -> Iterator[None]:
    """Within this, the thread's `compile` takes kernels from `bundle` as they are, and compiles none."""
    token = _only.set(bundle)
    try:
        yield
    finally:
        _only.reset(token)


def can_compile() -> bool:
    return _only.get() is None and fingerprint.dsl_version() is not None


def compile(
    kernel: str | Callable[..., None],
    *constants: Any,
    arch: str,
    block: int | tuple[int, ...],
    shared_bytes: int = 0,
    blocks_per_sm: int = 1,
) -> Kernel:
    """Compile a `@cute.kernel` for `arch`. No GPU is needed.

    `kernel` is the function, or its name as "module:function"; a name is imported only if no stored copy fits,
    so it works with no DSL installed. `constants` fill its `Constexpr` parameters, in order. The assembler keeps
    to as few registers as let `blocks_per_sm` CTAs share an SM.
    """
    target = architecture(arch)
    threads = as_dims("block", block)
    if not 0 <= shared_bytes <= target.shared_bytes:
        raise CompileError(
            f"shared_bytes is {shared_bytes}, but a CTA on {arch} has at most {target.shared_bytes}: "
            "use smaller tiles or fewer stages"
        )
    name = kernel if isinstance(kernel, str) else f"{kernel.__module__}:{kernel.__qualname__}"

    def build() -> Kernel:
        if not can_compile():
            raise CompileError(
                f"{name}{constants} for {arch} is in no bundle, and compiling it needs the CuTe DSL: "
                "pip install nvidia-cutlass-dsl, or set TCGEN05_BUNDLE to a folder that holds it"
            )
        _check_dsl_version()
        from tcgen05.runtime.compiler import compile_kernel

        function = _resolve(kernel) if isinstance(kernel, str) else kernel
        return compile_kernel(function, name, constants, target.name, threads, shared_bytes, blocks_per_sm)

    speller = fingerprint.Speller(name.partition(":")[0])
    try:
        key = f"{name} {target.name} {speller.spell((constants, threads, shared_bytes, blocks_per_sm))}"
        if only := _only.get():
            return only.find(key) or build()
        source = speller.source_digest(speller.spell(kernel))
    except fingerprint.Unstable:
        return build()
    if (key, source) not in _loaded:
        found = _from_bundle(key, source)
        _loaded[key, source] = found or _through_cache(key, source, lambda: replace(build(), key=key, source=source))
    return _loaded[key, source]


def _check_dsl_version() -> None:
    version = fingerprint.dsl_version() or ""
    if version.split(".")[:2] != _TESTED_DSL.split("."):
        raise CompileError(
            f"nvidia-cutlass-dsl is {version}, but tcgen05 is tested with {_TESTED_DSL} only, and the DSL's internals "
            f"change between releases: pip install 'nvidia-cutlass-dsl=={_TESTED_DSL}.*'"
        )


def _resolve(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise CompileError(f"cannot find the kernel {name!r} ({error}): name it as 'module:function'") from error


def _from_bundle(key: str, source: str) -> Kernel | None:
    folder = os.environ.get("TCGEN05_BUNDLE")
    if not folder:
        return None
    if not Path(folder).is_dir():
        raise BundleError(f"TCGEN05_BUNDLE is {folder!r}, which is not a folder: point it at a bundle, or unset it")
    kernel = Bundle(folder).find(key)
    # With a compiler at hand, edited source wins over the bundle; without one, the bundle is the program.
    return kernel if kernel and (kernel.source == source or fingerprint.dsl_version() is None) else None


def _through_cache(key: str, source: str, build: Callable[[], Kernel]) -> Kernel:
    shelf = Bundle(cache_directory() / source)
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # an unwritable cache is reported below, when there is something to store
            if fingerprint.dsl_version():
                shelf.folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(filelock.FileLock(shelf.path(key).with_suffix(".lock"), timeout=_LOCK_SECONDS))
                for abandoned in shelf.folder.glob(f"{shelf.path(key).stem}.*.partial"):  # by a writer that was killed
                    abandoned.unlink()
        with contextlib.suppress(BundleError, OSError):  # a damaged entry is compiled again
            if kernel := shelf.find(key):
                return kernel
        kernel = build()
        try:
            shelf.add(kernel)
        except OSError as error:
            remedy = "set TCGEN05_CACHE_DIR to a writable folder, or every process will compile it again"
            warnings.warn(f"cannot cache {kernel.name} in {shelf.folder} ({error}): {remedy}", stacklevel=3)
        return kernel
