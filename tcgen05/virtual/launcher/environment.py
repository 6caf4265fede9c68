"""The environment variables that give a program, and its children, the virtual GPU."""

import os
import sys
from pathlib import Path

from find_libpython import find_libpython

from tcgen05.virtual.launcher import library
from tcgen05.virtual.settings import Settings

# Kernels that were cached outside a run may have no PTX or no source lines, so these caches are kept apart.
_CACHES = {
    "CUTE_DSL_CACHE_DIR": "cute-dsl",
    "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR": "flash-attention",
    "QUACK_CACHE_DIR": "quack",
    # These also hold autotuners' choices, and one that was made here must never reach a real GPU.
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
}
_PRELOADED = (library.DRIVER, library.RUNTIME)
_PYTEST_PLUGIN = "tcgen05.virtual.clients.pytest_plugin"


def environment(settings: Settings) -> dict[str, str]:
    cache = Path(settings.cache)
    if {":", ";"} & set(settings.cache):
        raise library.CannotStart(
            f"no library can be loaded from {cache}: set TCGEN05_CACHE_DIR to a path with no : or ;"
        )
    shim = library.shim_folder(cache)
    before = {
        # The loader splits LD_PRELOAD at spaces, so then it holds only names, which LD_LIBRARY_PATH resolves.
        "LD_PRELOAD": ":".join(name if " " in str(shim) else str(shim / name) for name in _PRELOADED),
        "LD_LIBRARY_PATH": str(shim),
        "LIBRARY_PATH": str(shim),  # for a program that links with -lcuda
        "PYTHONPATH": str(Path(__file__).with_name("startup")),
    }
    return {
        **os.environ,
        **{name: os.pathsep.join(filter(None, (value, os.environ.get(name)))) for name, value in before.items()},
        **{name: str(cache / settings.arch / folder) for name, folder in _CACHES.items()},
        **settings.as_environment(),
        "TCGEN05_PYTHON": sys.executable,
        "TCGEN05_LIBPYTHON": find_libpython() or "",
        "NVCC_PREPEND_FLAGS": f"-cudart shared -lineinfo {os.environ.get('NVCC_PREPEND_FLAGS', '')}".strip(),
        "CUTE_DSL_LIBS": str(shim / library.CUTE_RUNTIME),
        "CUTE_DSL_LINEINFO": "1",
        "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0",  # it would load cubins behind Triton's back
        "PYTEST_PLUGINS": ",".join(filter(None, (_PYTEST_PLUGIN, os.environ.get("PYTEST_PLUGINS")))),
        "TRITON_LIBCUDA_PATH": str(shim),
    }
