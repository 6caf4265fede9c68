"""What programs and bundles rely on stays as it is.

The two records are edited by hand. They may gain lines, and a function may gain optional arguments.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import itertools
from functools import cached_property
from pathlib import Path

import pytest
import typer

import gemm.cli
import tcgen05.cli
from gemm.kernels import configs
from gemm.kernels.helpers.launches import compile_copy, compile_epilogue
from gemm.launches import compile_config

ROOT = Path(__file__).parents[1]
PUBLIC_MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("descriptors", "tmem", "tcgen05", "gemm")
    for path in sorted((ROOT / package).rglob("*.py"))
    if "\n__all__ = " in path.read_text("utf-8")
]
NEEDS_TORCH = "gemm.nn"


def arguments(function):
    signature = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name not in ("self", "cls")]
    return str(inspect.Signature(plain)).replace(repr(configs.Fusion()), "Fusion()")


def members(kind):
    """Those that the project's own classes define. What a configuration derives may be retuned, so it is left out."""
    bases = [base for base in kind.__mro__ if base.__module__.partition(".")[0] in PUBLIC_MODULES]
    names = {name for base in bases for name in vars(base) if not name.startswith("_")}
    if dataclasses.is_dataclass(kind):
        names -= {field.name for field in dataclasses.fields(kind)}
    names -= set(kind._fields if issubclass(kind, tuple) else ())
    return [] if kind.__module__.startswith(configs.__name__) else sorted(names)


def described(name, value):
    if inspect.isclass(value):
        has_arguments = not issubclass(value, enum.Enum | dict) and not inspect.ismethoddescriptor(value.__init__)
        yield name + (arguments(value) if has_arguments or issubclass(value, tuple) else "")
        for member in members(value):
            found = getattr(value, member)
            yield f"{name}.{member}{arguments(found) if inspect.isfunction(found) or inspect.ismethod(found) else ''}"
    else:
        yield name + (arguments(value) if inspect.isfunction(value) else "")


def options(name, command):
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from options(f"{name} {child}", subcommand)
    yield from (f"{name} {'/'.join(parameter.opts + parameter.secondary_opts)}" for parameter in command.params)
    yield name


def check_record(file, lines, ignored=()):
    recorded = {
        line for line in (ROOT / "tests" / file).read_text("utf-8").splitlines() if not line.startswith(ignored)
    }
    assert sorted(recorded - set(lines)) == [], "these were released, and must keep working"
    assert sorted(set(lines) - recorded) == [], f"these are new: add them to {file} if they are meant to stay"


def public_names(modules):
    for name in modules:
        module = importlib.import_module(name)
        for member in module.__all__:
            yield from described(f"{name}.{member}", getattr(module, member))
    for name, app in (("tcgen05", tcgen05.cli.app), ("tcgen05-gemm", gemm.cli.app)):
        yield from options(f"$ {name}", typer.main.get_command(app))


def bundled_kernels():
    """A bundle finds a kernel by its key, and the host code of any later release then fills these parameters."""
    tiled = [configs.AmpereConfig, configs.BlackwellConfig, configs.HopperConfig, configs.Sm100Config]
    chosen = [kind() for kind in (*tiled, configs.Sm100SplitKConfig, configs.Sm120Config)]
    chosen += [configs.ClusterSplitKConfig(tile_n=64)]
    chosen += [kind(arch="sm_90a") for kind in (configs.DirectConfig, configs.WarpSplitKConfig)]
    for kernel in (*map(compile_config, chosen), compile_copy("sm_90a"), compile_epilogue("sm_90a")):
        yield f"{kernel.key} <- {', '.join(f'{parameter.name}: {parameter.kind}' for parameter in kernel.parameters)}"


def test_public_names_and_their_arguments():
    absent = () if importlib.util.find_spec("torch") else (NEEDS_TORCH,)
    check_record("public_names.txt", list(public_names(m for m in PUBLIC_MODULES if m not in absent)), absent)


def documented(module):
    """(name, value) for each public class and function, and for each method and property of ours on those classes."""
    for name in module.__all__:
        value = getattr(module, name)
        yield name, value
        for member in members(value) if inspect.isclass(value) else ():
            yield f"{name}.{member}", getattr(value, member)


def has_docstring(value):
    if inspect.isclass(value):  # a dataclass with none is given its signature
        return bool(value.__doc__) and not value.__doc__.startswith(f"{value.__name__}(")
    is_code = inspect.isroutine(value) or inspect.ismodule(value) or isinstance(value, property | cached_property)
    return bool(inspect.getdoc(value)) or not is_code


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_public_name_has_a_docstring_and_is_in_the_reference(name):
    if name == NEEDS_TORCH:
        pytest.importorskip("torch")
    module = importlib.import_module(name)
    assert [member for member, value in [(name, module), *documented(module)] if not has_docstring(value)] == []
    assert f"::: {name}\n" in "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))


def test_every_public_constant_has_a_docstring():
    """That is the string after its assignment. Without one, the reference leaves the name out."""
    record = (ROOT / "tests" / "public_names.txt").read_text("utf-8").splitlines()
    public = {line.rpartition(".")[2] for line in record if "(" not in line and line.rpartition(".")[2].isupper()}
    paths = (path for package in ("descriptors", "tmem", "tcgen05", "gemm") for path in (ROOT / package).rglob("*.py"))
    modules = [ast.parse(path.read_text("utf-8")) for path in paths]
    for scope in (*modules, *(node for module in modules for node in module.body if isinstance(node, ast.ClassDef))):
        for line, following in itertools.pairwise(scope.body):
            if isinstance(line, ast.Assign | ast.AnnAssign) and isinstance(following, ast.Expr):
                public.discard(ast.unparse(line.targets[0] if isinstance(line, ast.Assign) else line.target))
    assert public == set()


def test_keys_and_parameters_of_bundled_kernels():
    check_record("bundled_kernels.txt", list(bundled_kernels()))
