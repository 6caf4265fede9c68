"""Starting `tcgen05 run` as a user does, and reading what it reports."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[3]
PROGRAMS = Path(__file__).with_name("programs")
COMMAND = [sys.executable, "-m", "tcgen05", "run"]
_DISTRIBUTIONS = {"flash_attn": "flash-attn-4", "quack": "quack-kernels", "tvm_ffi": "apache-tvm-ffi"}


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str
    report: dict | None


def environment(**changes):
    search_path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    return {**os.environ, "PYTHONPATH": search_path, **changes}


def run(*words, cwd=ROOT, timeout=300, **variables):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        done = subprocess.run(
            [*COMMAND, "--report", path, *words],
            env=environment(**variables),
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        return Outcome(
            done.returncode, done.stdout, done.stderr, json.loads(path.read_text()) if path.exists() else None
        )


def require(*packages):
    """Skip unless these are installed. Only the program imports them."""
    for package in packages:
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {_DISTRIBUTIONS.get(package, package)}: pip install it into this environment")


def nvcc(source, output, *flags, target="-arch=sm_100a"):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc, from CUDA 13")
    subprocess.run(["nvcc", target, "-lineinfo", *flags, PROGRAMS / source, "-o", output], check=True)
    return output
