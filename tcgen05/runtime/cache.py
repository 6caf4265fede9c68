"""Compiled kernels, kept in memory and on disk under a digest of all that decides their code."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable

import filelock

from tcgen05.cache_folder import cache_directory
from tcgen05.runtime.bundle import Bundle
from tcgen05.runtime.errors import BundleError
from tcgen05.runtime.kernel import Kernel

_LOCK_SECONDS = 120  # after this, a stuck holder costs a second compilation rather than a hang

Lookup = Callable[[str, str], Kernel | None]
"""Finds a kernel by its key and its digest."""

loaded: dict[tuple[str, str], Kernel] = {}

# The DSL keeps its state in a singleton. A fork waits for it too, or the child would inherit a trace that never ends.
compiling = threading.RLock()
os.register_at_fork(before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release)


def through_cache(build: Callable[[Lookup], Kernel]) -> Kernel:
    """Call `build`, and keep its kernel. It is handed a lookup, to call as soon as it knows its digest.

    After a lookup that finds nothing, other processes that want the same kernel wait for this one.
    """
    with compiling, contextlib.ExitStack() as held:

        def lookup(key: str, digest: str) -> Kernel | None:
            if (key, digest) not in loaded:
                _claim(_shelf(digest), key, held)
                with contextlib.suppress(BundleError, OSError):  # a damaged entry is compiled again
                    if stored := _shelf(digest).find(key):
                        loaded[key, digest] = stored
            return loaded.get((key, digest))

        kernel = build(lookup)
        if (kernel.key, kernel.source) not in loaded:
            loaded[kernel.key, kernel.source] = kernel
            _store(kernel)
        return kernel


def _shelf(digest: str) -> Bundle:
    return Bundle(cache_directory() / digest)


def _claim(shelf: Bundle, key: str, held: contextlib.ExitStack) -> None:
    with contextlib.suppress(OSError):  # an unwritable cache is reported when there is something to store
        shelf.folder.mkdir(parents=True, exist_ok=True)
        held.enter_context(filelock.FileLock(shelf.path(key).with_suffix(".lock"), timeout=_LOCK_SECONDS))
        for abandoned in shelf.folder.glob(f"{shelf.path(key).stem}.*.partial"):  # by a writer that was killed
            abandoned.unlink()


def _store(kernel: Kernel) -> None:
    shelf = _shelf(kernel.source)
    try:
        shelf.add(kernel)
    except OSError as error:
        remedy = "set TCGEN05_CACHE_DIR to a writable folder, or every process will compile it again"
        warnings.warn(f"cannot cache {kernel.name} in {shelf.folder} ({error}): {remedy}", stacklevel=1)
