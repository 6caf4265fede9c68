"""Kernels on disk. A bundle is a folder of `.kernel` files, and the cache is a folder of bundles.

A `.kernel` file is a ZIP archive of `kernel.json`, `kernel.ptx` and `kernel.cubin`, so each part is checksummed
and reading one runs no code from it.
"""

import contextlib
import hashlib
import json
import lzma
import os
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from tcgen05.runtime.errors import BundleError
from tcgen05.runtime.kernel import Kernel, Parameter, as_dims

FORMAT_VERSION = 1

_DIGEST = re.compile("#[0-9a-f]{24}")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    KeyError,
    TypeError,
    ValueError,
    RuntimeError,
)


class Bundle:
    """A folder of compiled kernels that loads and launches with no DSL installed."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()

    def add(self, kernel: Kernel) -> Path:
        """Store a kernel, replacing any with the same key. Readers see the old file or the new, never a part."""
        if not kernel.key:
            kernel = replace(kernel, key=f"{kernel.name} {hashlib.sha256(kernel.ptx.encode()).hexdigest()}")
        path = self.path(kernel.key)
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            _write(partial, kernel)
        return path

    def find(self, key: str) -> Kernel | None:
        """The kernel whose `Kernel.key` this is, or None."""
        path = self.path(key)
        kernel = _read(path) if path.exists() else None
        if kernel and kernel.key != key:
            raise BundleError(f"{path} holds another kernel, {kernel.key}: copy or build the bundle again")
        return kernel

    def path(self, key: str) -> Path:
        """The file in which the kernel with this key is, or would be, stored."""
        return self.folder / f"{_file_prefix(key)}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.kernel"

    def __iter__(self) -> Iterator[Kernel]:
        if not self.folder.is_dir():
            raise BundleError(f"{self.folder} is not a folder: name one that `tcgen05-gemm build` or Bundle.add wrote")
        return map(_read, sorted(self.folder.glob("*.kernel")))


def find_by_name(bundle: Bundle, key: str) -> Kernel | None:
    """The kernel of this key, or else the only one whose key is this with digests added.

    Those follow a `#`. They tell closures apart, and release 0.1 gave one to every function among the constants.
    """
    if (exact := bundle.find(key)) or not ("#" in key or "<locals>" in key):
        return exact
    alike = map(_read, bundle.folder.glob(f"{_file_prefix(key)}-*.kernel"))
    found = [kernel for kernel in alike if _DIGEST.sub("#", kernel.key).removesuffix(" #") == key]
    if len(found) > 1:
        raise BundleError(
            f"{bundle.folder} has {len(found)} kernels for {key}, and only the DSL could tell which is meant: "
            "give each a name of its own, and build the bundle again in an empty folder"
        )
    return next(iter(found), None)


def _file_prefix(key: str) -> str:
    return re.sub(r"[^\w.]", "-", key.partition(" ")[0])[-80:]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which then takes `path`'s place in one step. If the writing fails, `path` is untouched."""
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write(path: Path, kernel: Kernel) -> None:
    fields = asdict(kernel)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("kernel.ptx", fields.pop("ptx"))
        archive.writestr("kernel.cubin", fields.pop("cubin"))
        archive.writestr("kernel.json", json.dumps({"version": FORMAT_VERSION, **fields}, indent=1))


def _read(path: Path) -> Kernel:
    try:
        with zipfile.ZipFile(path) as archive:
            fields = json.loads(archive.read("kernel.json"))
            version = fields["version"]
            if version == FORMAT_VERSION:
                del fields["version"]
                fields["parameters"] = tuple(Parameter(**parameter) for parameter in fields["parameters"])
                fields["block"] = as_dims("block", fields["block"])
                return Kernel(ptx=archive.read("kernel.ptx").decode(), cubin=archive.read("kernel.cubin"), **fields)
    except _DAMAGE as error:
        raise BundleError(f"{path} is damaged or unreadable ({error}): copy or build it again") from error
    raise BundleError(f"{path} has format {version}, and this release reads format {FORMAT_VERSION}: upgrade tcgen05")
