"""One run: start the program, print what its kernels do wrong, and decide the exit status."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from tcgen05.virtual.journal import Journal
from tcgen05.virtual.launcher.environment import environment
from tcgen05.virtual.launcher.library import CannotStart
from tcgen05.virtual.launcher.report import RunReport
from tcgen05.virtual.settings import Settings

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 3  # for a program to tidy up after Ctrl-C
_KERNEL_ERROR = 1
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def command_for(program: Sequence[str]) -> list[str]:
    """`program` is a script, `-m` and a module, or an executable, and then its arguments."""
    first, *arguments = program
    if first in ("-m", "-c") and not arguments:
        raise CannotStart(f"{first} needs an argument, as in `tcgen05 run -m pytest`")
    if first in ("-m", "-c") or (first.lower().endswith(".py") and Path(first).is_file()):
        return [sys.executable, *program]
    if found := shutil.which(first) or shutil.which(os.path.join(os.curdir, first)):
        return [found, *arguments]
    if first.startswith("-"):
        raise CannotStart(f"there is no option {first}: see `tcgen05 run --help`")
    if first.endswith(".cu"):
        raise CannotStart(
            f"{first} is source code: compile it with `nvcc -arch=sm_100a -lineinfo -cudart shared` first"
        )
    problem = "is not executable" if Path(first).exists() else "was not found"
    raise CannotStart(f"{first} {problem}: give a .py script, `-m module` or an executable, after any options")


def run(program: Sequence[str], settings: Settings, report: RunReport) -> int:
    """Run a program to its end, filling in `report`, and return the exit status."""
    command = command_for(program)
    with tempfile.NamedTemporaryFile(prefix="tcgen05-run-") as file:
        variables = environment(replace(settings, journal=file.name))
        with _signals_caught() as caught:
            try:
                process = subprocess.Popen(command, env=variables, close_fds=False)
            except OSError as error:
                raise CannotStart(f"{command[0]} cannot be started: {error.strerror}") from None
            _watch(process, Journal(file.name), report, caught)
    if caught:
        return 128 + caught[0]
    status = process.returncode
    if status < 0:
        report.add({"topic": "note", "message": f"the program was ended by a signal: {signal.strsignal(-status)}"})
    has_failed = report.findings["error"] or (settings.strict and report.findings["warning"])
    return 128 - status if status < 0 else status or (_KERNEL_ERROR if has_failed else 0)


def _watch(process: subprocess.Popen[bytes], journal: Journal, report: RunReport, caught: list[int]) -> None:
    is_running = True
    while is_running:
        if caught:
            _end(process, caught[0])
        time.sleep(_POLL_SECONDS)
        is_running = process.poll() is None
        for entry in journal.read_new():
            report.add(entry)


def _end(process: subprocess.Popen[bytes], number: int) -> None:
    """End the program and its children, even if they ignore the signal."""
    with contextlib.suppress(psutil.NoSuchProcess):
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        # Ctrl-C in a terminal has reached all of them already, and a second signal would cut their tidying short.
        if not (number == signal.SIGINT and _is_in_foreground()):
            _signal_all(family, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        _signal_all(family, signal.SIGKILL)


def _signal_all(family: list[psutil.Process], number: int) -> None:
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.send_signal(number)


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def _signals_caught() -> Iterator[list[int]]:
    caught: list[int] = []
    wanted = [
        number for number in _ENDING_SIGNALS if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN
    ]
    before = {number: signal.signal(number, lambda number, frame: caught.append(number)) for number in wanted}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
