"""Lets a package list names whose modules load the DSL, without loading them until they are used."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any


def lazy_attributes(package: str, modules: tuple[str, ...], submodules: tuple[str, ...] = ()) -> Callable[[str], Any]:
    """A module-level `__getattr__` that finds the rest of the package's `__all__` in `modules`."""

    def load(name: str) -> Any:
        namespace: Mapping[str, Any] = vars(sys.modules[package])
        if name in submodules:
            return importlib.import_module(f"{package}.{name}")
        if name in namespace["__all__"]:
            for module in map(importlib.import_module, modules):
                if hasattr(module, name):
                    setattr(sys.modules[package], name, getattr(module, name))
                    return namespace[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load
