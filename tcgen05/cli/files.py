"""The files that commands read and write. Outputs are checked before the work, so that none of it is lost."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import ml_dtypes
import numpy as np

from tcgen05.cli.common import UsageError


def load_bytes(path: Path) -> bytes:
    with _opened(path) as file:
        return file.read()


def load_array(path: Path) -> np.ndarray:
    """A `.npy` file's array, in this machine's byte order."""
    with _opened(path) as file:
        try:
            array = np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, EOFError) as why:
            raise UsageError(f"{path} is not a whole .npy file of numbers ({why}): write it with numpy.save") from None
    if array.dtype == np.dtype("V2"):  # how numpy.save records bfloat16
        return array.view(ml_dtypes.bfloat16)
    if array.dtype.kind in "SU":
        raise UsageError(f"{path} holds text ({array.dtype}), but a kernel needs real numbers: convert it with astype")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def check_writeable(path: Path | None) -> None:
    if path and (path.is_dir() or not os.access(path if path.exists() else f"{path.parent}/", os.W_OK)):
        raise UsageError(f"{path} cannot be written: name a file in a folder that exists and is writeable")


def check_folder(path: Path | None) -> None:
    """The folder need not exist yet."""
    if path and not can_write_in(path):
        raise UsageError(f"the folder {path} cannot be made or written: name one that is writeable")


def can_write_in(folder: Path) -> bool:
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def check_nothing_is_lost(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    """See that no output would replace an input or another output."""
    read = [path for path in inputs if path and os.path.exists(path)]
    written: set[Path] = set()
    for path in filter(None, outputs):
        if path.exists() and any(map(path.samefile, read)):
            raise UsageError(f"{path} is one of the inputs, and saving would overwrite it: choose another name")
        if path.resolve() in written:
            raise UsageError(f"two outputs would both be written to {path}: rename one")
        written.add(path.resolve())


def _opened(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as why:
        raise UsageError(f"{path} cannot be read ({why.strerror}): check the path") from None
