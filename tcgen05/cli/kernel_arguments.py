"""How `tcgen05 sim` is told a kernel's arguments and the sizes of its launch."""

from pathlib import Path
from typing import Any

import numpy as np
import typer

from descriptors import DescriptorError, TensorMap, element_type
from descriptors.errors import one_of
from tcgen05.cli.common import UsageError, ptx_type, swizzle_named, user_path
from tcgen05.cli.files import load_array, load_bytes

_ARRAY_OPTIONS = ("dtype", "box", "swizzle")

ARGUMENTS_HELP = (
    "One for each parameter: a number; null; FILE.npy for a pointer; FILE.npy,box=128x64,swizzle=128 for a tensor "
    "map; or FILE.bin for a struct's bytes. Add ,dtype=bf16 to read an array's bits as that type. "
    "Put -- before a negative number."
)


def parse_sizes(name: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.lower().replace(",", "x").split("x"))
    except ValueError:
        raise UsageError(f"{name} must be whole numbers joined by x, such as 128x64, not {text!r}") from None


def parse_argument(text: str, arrays: dict[Path, np.ndarray]) -> Any:
    """The value for one parameter. An array that is loaded for it joins `arrays`."""
    name, *settings = text.split(",")
    if text == "null":
        return None
    if text.endswith(".bin"):
        return load_bytes(user_path(text))
    if not name.endswith(".npy"):
        return _number(text)

    path, options = user_path(name).resolve(), dict(setting.partition("=")[::2] for setting in settings)
    if unknown := options.keys() - _ARRAY_OPTIONS:
        raise UsageError(
            f"{text}: {one_of(sorted(unknown))} is not an option of an array; use {one_of(_ARRAY_OPTIONS)}"
        )
    if "swizzle" in options and "box" not in options:
        raise UsageError(f"{text}: a swizzle goes with a box, such as box=128x64")
    if path not in arrays:  # a file that is named twice is one buffer
        arrays[path] = _load(path)
    try:
        array = arrays[path]
        if "dtype" in options:
            array = array.view(element_type(ptx_type(options["dtype"])).numpy)
        if "box" not in options:
            return array
        box, swizzle = parse_sizes("box", options["box"]), swizzle_named(options.get("swizzle", "none"))
        return TensorMap.for_array(array, box, swizzle)
    except (DescriptorError, UsageError) as error:
        raise UsageError(f"{text}: {error}") from None


def _load(path: Path) -> np.ndarray:
    array = load_array(path)
    if not array.flags.c_contiguous:
        typer.echo(f"note: {path.name} was saved in Fortran order, so the kernel sees it column by column", err=True)
    return array


def _number(text: str) -> int | float:
    for parse in (int, lambda digits: int(digits, 0), float):
        try:
            return parse(text)
        except ValueError:
            continue
    raise UsageError(f"the argument {text!r} is not a number, null, a .npy file or a .bin file")
