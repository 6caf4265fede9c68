"""`compile`: take a kernel from the bundle or the cache, and only then have the DSL assemble it.

A user's kernel is traced on every call, and stored under a digest of that trace. Our own kernels are stored under a
digest of our files instead, so finding one needs no DSL. Where there is no DSL, a bundle serves kernels by name.
"""

import contextlib
import contextvars
import os
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from descriptors import architecture
from tcgen05.runtime import cache, keys, toolchain
from tcgen05.runtime.bundle import Bundle, find_by_name
from tcgen05.runtime.errors import BundleError, CompileError
from tcgen05.runtime.kernel import Kernel, Order, as_dims
from tcgen05.runtime.keys import Key, TracedFunction

_only: contextvars.ContextVar[Bundle | None] = contextvars.ContextVar("only", default=None)


@contextlib.contextmanager
def only_from(bundle: Bundle) -> Iterator[None]:
    """Within this, the thread's `compile` takes kernels from `bundle` as they are, and compiles none."""
    token = _only.set(bundle)
    try:
        yield
    finally:
        _only.reset(token)


serving_bundle = _only.get
"""Gives the bundle that `only_from` has this thread keep to, or None."""


def can_compile() -> bool:
    return _only.get() is None and toolchain.dsl_version() is not None


def compile(
    kernel: str | Callable[..., None],
    *constants: Any,
    arch: str,
    block: int | tuple[int, ...],
    shared_bytes: int = 0,
    blocks_per_sm: int = 1,
) -> Kernel:
    """Compile a `@cute.kernel` for `arch`. No GPU is needed.

    `kernel` is the function, or its name as "module:function", which a bundle can serve where there is no DSL.
    `constants` fill its `Constexpr` parameters, in order. The assembler keeps to as few registers as let
    `blocks_per_sm` CTAs share an SM. Each call traces the kernel, so keep the result rather than call this in a loop.
    """
    name = kernel if isinstance(kernel, str) else f"{kernel.__module__}:{keys.name_of(kernel)}"
    order = order_for(name, constants, arch, block, shared_bytes, blocks_per_sm)
    return _by_trace(kernel, order, keys.key_for(order, is_named=isinstance(kernel, str) or keys.is_named(kernel)))


def compile_ours(location: str, order: Order, sources: tuple[Path, ...]) -> Kernel:
    """Compile the kernel at "module:function", which imports only the toolkit and these files and folders."""
    key = keys.key_for(order)
    if not (key.is_exact and can_compile()):
        return _by_trace(location, order, key)
    digest = toolchain.digest(toolchain.describe(), toolchain.source_digest(sources), *key.traces)
    text = _bundle_key(key, digest)
    if kernel := cache.loaded.get((text, digest)):
        return kernel

    def build(lookup: cache.Lookup) -> Kernel:
        if not toolchain.sources_are_as_imported(sources):
            return _traced(location, order, key, lookup)
        if found := _bundled(text, digest) or lookup(text, digest):
            return found
        kernel = _traced(location, order, key, None)
        return replace(kernel, key=text, source=digest) if toolchain.sources_are_as_imported(sources) else kernel

    return cache.loaded.setdefault((text, digest), cache.through_cache(build))


def traced(function: Callable[..., Any], arch: str) -> TracedFunction:
    """Fix what a function of one `Float32` does now, as a value that can be hashed and compiled into a kernel.

    Where there is no DSL the value has only the function's name, by which a bundle may serve it.
    """
    if isinstance(function, TracedFunction):
        return function
    coordinates = keys.coordinates_taken(function)
    with cache.compiling:
        code = _compiler().record(function, architecture(arch).name, coordinates) if toolchain.dsl_version() else ""
    key = Key(function)
    return TracedFunction(key.text, code, key.is_named, coordinates)


def order_for(
    name: str,
    constants: tuple[Any, ...],
    arch: str,
    block: int | tuple[int, ...],
    shared_bytes: int = 0,
    blocks_per_sm: int = 1,
) -> Order:
    target = architecture(arch)
    if not 0 <= shared_bytes <= target.shared_bytes:
        raise CompileError(
            f"shared_bytes is {shared_bytes}, but a CTA on {arch} has at most {target.shared_bytes}: "
            "use smaller tiles or fewer stages"
        )
    return Order(name, constants, target.name, as_dims("block", block), shared_bytes, blocks_per_sm)


def _by_trace(kernel: str | Callable[..., None], order: Order, key: Key) -> Kernel:
    if can_compile():
        return cache.through_cache(lambda lookup: _traced(kernel, order, key, lookup))
    bundle = _only.get() or _configured_bundle()
    if bundle is None:
        return _missing(order, key)
    if not key.is_named:
        return _bundled_closure(bundle, kernel, order, key)
    if _only.get():
        return find_by_name(bundle, key.text) or _missing(order, key)
    if (place := (key.text, str(bundle.folder))) not in cache.loaded:
        cache.loaded[place] = find_by_name(bundle, key.text) or _missing(order, key)
    return cache.loaded[place]


def _bundled_closure(bundle: Bundle, kernel: str | Callable[..., None], order: Order, key: Key) -> Kernel:
    """Only a trace can tell which of its kind this is. Release 0.1 stored one closure, under the bare key."""
    if toolchain.dsl_version() is None:
        return _missing(order, key)
    with cache.compiling:
        return _traced(
            kernel, order, key, lambda text, _: bundle.find(text) or bundle.find(key.text) or _missing(order, key)
        )


def _traced(kernel: str | Callable[..., None], order: Order, key: Key, lookup: cache.Lookup | None) -> Kernel:
    """Trace the kernel, and assemble it unless that trace is stored already."""

    def stored(digest: str) -> Kernel | None:
        text = _bundle_key(key, digest)
        return lookup and (_bundled(text, digest) or lookup(text, digest))

    built = _compiler().compile_kernel(_resolve(kernel) if isinstance(kernel, str) else kernel, order, stored)
    return built if built.key else replace(built, key=_bundle_key(key, built.source))


def _bundle_key(key: Key, digest: str) -> str:
    """Kernels that share a name, such as the closures of one factory, are told apart by their traces."""
    if key.is_named:
        return key.text
    return f"{key.text} #{toolchain.digest(*key.traces) if key.is_exact and key.traces else digest}"


def _bundled(text: str, digest: str) -> Kernel | None:
    """With a compiler at hand, edited source wins over the bundle."""
    bundle = _configured_bundle() if can_compile() else None
    kernel = bundle.find(text) if bundle else None
    return cache.loaded.setdefault((text, digest), kernel) if kernel and kernel.source == digest else None


def _configured_bundle() -> Bundle | None:
    folder = os.environ.get("TCGEN05_BUNDLE")
    if folder and not Bundle(folder).folder.is_dir():
        raise BundleError(f"TCGEN05_BUNDLE is {folder!r}, which is not a folder: point it at a bundle, or unset it")
    return Bundle(folder) if folder else None


def _missing(order: Order, key: Key) -> Kernel:
    remedy = "set TCGEN05_BUNDLE to a folder that holds it"
    if not key.is_named:
        remedy = "bundle it with module-level functions and plain data, as lambdas and closures have no name to go by"
    raise CompileError(
        f"{order.name}{order.constants} for {order.arch} is in no bundle, and compiling it needs the CuTe DSL: "
        f"pip install nvidia-cutlass-dsl, or {remedy}"
    )


def _compiler() -> Any:
    toolchain.check_dsl_version()
    from tcgen05.runtime import compiler

    return compiler


def _resolve(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise CompileError(f"cannot find the kernel {name!r} ({error}): name it as 'module:function'") from error
