"""Starting `tcgen05 run` as a user does, and reading what it reports."""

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
COMMAND = [sys.executable, "-c", "from tcgen05.cli import app; app()", "run"]


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str
    report: dict | None

    @property
    def blamed_lines(self):
        """The text of each source line that an error names."""
        sources = [site["source"] for error in self.report["errors"] for site in error.get("sites", ())]
        return [Path(file).read_text().splitlines()[line - 1] for source in sources for file, line in source]


def environment(**changes):
    return {**os.environ, "PYTHONPATH": str(ROOT), **changes}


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


def nvcc(source, output, *flags):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc, from CUDA 13")
    subprocess.run(["nvcc", "-arch=sm_100a", "-lineinfo", *flags, PROGRAMS / source, "-o", output], check=True)
    return output
