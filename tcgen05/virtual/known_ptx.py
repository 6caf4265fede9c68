"""The PTX that cubins were assembled from, as the clients' adapters saw it. It lasts as compilers' caches do."""

import hashlib
import tempfile
from pathlib import Path

from tcgen05.virtual.settings import Settings


def remember(cubin: bytes, ptx: str) -> None:
    path = _path(cubin)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(ptx.rstrip("\0"))
    Path(file.name).replace(path)


def recall(cubin: bytes) -> str | None:
    path = _path(cubin)
    return path.read_text(encoding="utf-8") if path.exists() else None


def _path(cubin: bytes) -> Path:
    unpadded = cubin.rstrip(b"\0")  # a fat binary pads its members with zeros
    return Path(Settings.inherited().cache, "ptx", hashlib.sha256(unpadded).hexdigest())
