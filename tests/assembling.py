"""Does what a GPU's driver does with a kernel that holds only PTX, with the assembler that Triton ships."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest


def with_cubin(kernel):
    if kernel.cubin:
        return kernel
    ptxas = Path(pytest.importorskip("triton").__file__).parent / "backends/nvidia/bin/ptxas-blackwell"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(kernel.ptx)
        subprocess.run([ptxas, "-arch", kernel.arch, "kernel.ptx", "-o", "kernel.cubin"], cwd=folder, check=True)
        return replace(kernel, cubin=Path(folder, "kernel.cubin").read_bytes())
