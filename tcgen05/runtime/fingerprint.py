"""Digests of everything that decides what a kernel compiles to, taken without loading the DSL."""

import ast
import dataclasses
import enum
import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import re
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_TOOLKIT = ("descriptors", "tmem", "tcgen05")
# Covered by the toolkit's digest and the DSL's version, or with no bearing on the code that is emitted.
_LIBRARIES = {*_TOOLKIT, "cutlass", "cuda", "numpy", "ml_dtypes", "torch", "pytest", *sys.stdlib_module_names}
_PLAIN = (type(None), bool, int, float, str, bytes, range, enum.Enum, np.dtype, np.generic)


class Unstable(Exception):
    """A kernel depends on a value that has no stable spelling, so no stored copy can be trusted to match it."""


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


class Speller:
    """Spells values as text that differs whenever they would trace differently, noting whose code they use."""

    def __init__(self, module: str) -> None:
        self._modules = {module}
        self._open: list[int] = []

    def spell(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) in self._open:
            return "..."
        self._open.append(id(value))
        text = self._spell_compound(value)
        self._open.pop()
        return text

    def source_digest(self, *more: str) -> str:
        """A digest of the toolkit, the DSL's version and the source of every module met so far."""
        return digest(_toolkit_digest(), dsl_version() or "", *map(_module_digest, sorted(self._modules)), *more)

    def _spell_compound(self, value: Any) -> str:
        if isinstance(value, tuple | list):
            return f"({', '.join(map(self.spell, value))})"
        if isinstance(value, dict):
            return self.spell(list(value.items()))
        if isinstance(value, set | frozenset):
            return self.spell(sorted(map(self.spell, value)))
        if isinstance(value, functools.partial):
            return self.spell((value.func, value.args, value.keywords))
        if isinstance(value, types.ModuleType | type):
            self._modules.add(getattr(value, "__module__", value.__name__))
            return value.__name__
        if dataclasses.is_dataclass(value):
            # Fields at their defaults are left out, so that a bundle stays valid when a later release adds one.
            fields = [(f.name, self.spell(getattr(value, f.name)), f.default) for f in dataclasses.fields(value)]
            chosen = [f"{name}={text}" for name, text, default in fields if text != repr(default)]
            return f"{self.spell(type(value))}({', '.join(chosen)})"
        if inspect.isroutine(value) and not inspect.ismethod(value):
            return self._spell_function(inspect.unwrap(value))
        if typing.get_origin(value) is typing.Annotated:
            return self.spell([getattr(part, "element", None) for part in typing.get_args(value)])
        if type(value).__module__.partition(".")[0] in _TOOLKIT and hasattr(value, "__dict__"):
            return self.spell((type(value), vars(value)))
        raise Unstable(type(value).__name__)

    def _spell_function(self, function: Any) -> str:
        module = function.__module__ or "builtins"
        if module.partition(".")[0] in _LIBRARIES:
            return f"{module}.{function.__qualname__}"
        try:
            text = inspect.getsource(function)
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
        except (OSError, TypeError, ValueError) as error:
            raise Unstable(function.__qualname__) from error
        self._modules.add(module)
        # Two lambdas can share a line, and with it their text.
        columns = [place[2] for place in function.__code__.co_positions()] if function.__name__ == "<lambda>" else []
        names = sorted(set(re.findall(r"\w+", text)) & function.__globals__.keys() - {function.__name__})
        context = [function.__defaults__, function.__kwdefaults__, cells, [function.__globals__[n] for n in names]]
        return f"{function.__qualname__}#{digest(text, repr(columns), self.spell(context))}"


@functools.cache
def dsl_version() -> str | None:
    try:
        return importlib.metadata.version("nvidia-cutlass-dsl")
    except importlib.metadata.PackageNotFoundError:
        return None


@functools.cache
def _module_digest(name: str) -> str:
    """A digest of a module's source and of all that it imports, libraries apart. Nothing is imported to take it."""
    sources: dict[str, str] = {}
    pending = [name]
    while pending:
        module = pending.pop()
        if module not in sources and (path := _source_path(module)):
            sources[module], imports = _read_module(module, path)
            pending.extend(imports)
    return digest(*(sources[module] for module in sorted(sources)))


@functools.cache
def _toolkit_digest() -> str:
    root = Path(__file__).parents[2]
    paths = sorted(path for package in _TOOLKIT for path in (root / package).rglob("*.py"))
    return digest(*(path.read_text("utf-8") for path in paths if _shapes_code(path.relative_to(root))))


def _shapes_code(path: Path) -> bool:
    return path.parts[1] not in ("sim", "pictures", "runtime") or path.name == "compiler.py"


def _source_path(module: str) -> Path | None:
    top, *rest = module.split(".")
    if top in _LIBRARIES or not top:
        return None
    if module in sys.modules:
        candidates = [Path(getattr(sys.modules[module], "__file__", None) or "")]
    else:
        spec = None if top == "__main__" else importlib.util.find_spec(top)
        if spec is None:
            return None
        stems = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
        candidates = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
        candidates += [] if rest else [Path(spec.origin or "")]
    return next((path for path in candidates if path.suffix == ".py" and path.is_file()), None)


@functools.cache
def _read_module(module: str, path: Path) -> tuple[str, list[str]]:
    text = path.read_text("utf-8")
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    return text, list(_imported_names(ast.parse(text), package))


def _imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)
