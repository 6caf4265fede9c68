"""Lets a package list names whose modules load the DSL, without loading them until they are used."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_attributes(
    package: str, modules: tuple[str, ...], submodules: tuple[str, ...] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, which find the rest of its `__all__` in `modules`."""
    namespace = vars(sys.modules[package])

    def load(name: str) -> Any:
        if name in submodules:
            return importlib.import_module(f"{package}.{name}")
        if name in namespace["__all__"]:
            for module in map(importlib.import_module, modules):
                if hasattr(module, name):
                    return namespace.setdefault(name, getattr(module, name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load, lambda: sorted({*namespace, *namespace["__all__"]})
