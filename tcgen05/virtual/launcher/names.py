"""A kernel's name as its author knows it."""

import re

_LONGEST = 60
_CPP_PREFIX, _CPP_LENGTH = re.compile(r"_ZN?L?"), re.compile(r"\d+")
_DSL_NAME = re.compile(r"kernel_cutlass_(.+?)(?:_object_at|_tensorptr|_Tensorgmem|$)")


def readable(name: str) -> str:
    """Without the types that C++ and the CuTe DSL write into a name."""
    if prefix := _CPP_PREFIX.match(name):
        name = "::".join(_cpp_scopes(name, prefix.end())) or name
    elif found := _DSL_NAME.match(name):
        name = found[1]
    return name if len(name) <= _LONGEST else name[: _LONGEST - 3] + "..."


def _cpp_scopes(name: str, position: int) -> list[str]:
    """Each is written after its length. Only a name that begins with "_ZN" has more than one."""
    scopes: list[str] = []
    while (length := _CPP_LENGTH.match(name, position)) and (name.startswith("_ZN") or not scopes):
        position = length.end() + int(length[0])
        scopes.append(name[length.end() : position])
    return [scope for scope in scopes if not scope.startswith("_GLOBAL__N")]  # an anonymous namespace
