"""`tcgen05 run` puts this folder on PYTHONPATH, so that every Python of the run imports this as it starts.

It arranges for each framework's adapter to be installed when that framework is imported, and loads nothing itself.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

# After the module on the left has been imported, the function on the right is called with it.
_ADAPTERS = {
    "cuda.bindings.cyruntime": "cuda_python:answer_runtime",
    "cuda.bindings.cynvrtc": "cuda_python:watch_nvrtc",
    "cutlass.base_dsl.compiler": "cute_dsl:watch_compiler",
    "tcgen05.runtime.gpu": "own_runtime:watch_loads",
    "triton": "triton:watch_loads",
    "torch._C": "pytorch.internals:complete_cpu_build",
    "torch": "pytorch.operators:install",
}


def _adapt(module: ModuleType) -> None:
    if importlib.util.find_spec("tcgen05") is None:
        sys.exit(f"tcgen05: error: {sys.executable} needs the virtual GPU: install tcgen05 in its environment too")
    adapter, function = _ADAPTERS[module.__name__].split(":")
    getattr(importlib.import_module(f"tcgen05.virtual.clients.{adapter}"), function)(module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in _ADAPTERS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.origin:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _adapt(module)

            loader.exec_module = execute_and_adapt
        return spec


def _run_the_hidden_sitecustomize() -> None:
    """The installation or the user may have a module of this name too."""
    elsewhere = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder())
    _run_the_hidden_sitecustomize()
