"""Triton and Gluon load cubins, so we note the PTX of each just before."""

from pathlib import Path
from typing import Any

from tcgen05.virtual import known_ptx


def watch_loads(triton: Any) -> None:
    triton.knobs.runtime.kernel_load_start_hook.add(_remember)


def _remember(module: Any, function: Any, name: str, files: dict[str, str], *rest: Any) -> None:
    by_suffix = {Path(path).suffix: Path(path) for path in files.values()}
    if ".ptx" in by_suffix:
        known_ptx.remember(by_suffix[".cubin"].read_bytes(), by_suffix[".ptx"].read_text(encoding="utf-8"))
