"""Runs checks in a process of their own, so that a kernel's fault or hang costs only the check that caused it."""

import enum
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gemm.errors import REFUSALS


class Failed(Exception):
    """The GPU gave another result than the expected one."""


class Skipped(Exception):
    """The check cannot run here, for the reason given."""


class Verdict(enum.StrEnum):
    PASSED = "passed"
    FAILED = "FAILED"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Check:
    section: str
    name: str
    run: Callable[[], str | None]
    """Returns a remark for the report, or raises. It goes to another process, so it must pickle."""


@dataclass(frozen=True)
class Outcome:
    check: Check
    verdict: Verdict
    remark: str = ""


def torch_on_gpu() -> Any:
    """The torch module, for a check that is skipped without it."""
    try:
        import torch
    except ImportError:
        raise Skipped("it needs torch: pip install torch") from None
    if not torch.cuda.is_available():
        raise Skipped("this torch cannot use the GPU: install its CUDA build")
    return torch


def outcomes_of(checks: Iterable[Check], seconds: float) -> Iterator[Outcome]:
    """Each check has `seconds` to end. A failure may have ruined the CUDA context, so a new process follows it."""
    waiting = list(checks)
    while waiting:
        with multiprocessing.get_context("spawn").Pool(1) as worker:
            verdict = Verdict.PASSED
            while waiting and verdict != Verdict.FAILED:
                check = waiting.pop(0)
                try:
                    verdict, remark = worker.apply_async(_attempt, [check.run]).get(seconds)
                except multiprocessing.TimeoutError:
                    verdict, remark = Verdict.FAILED, f"no answer in {seconds:g} s: it hung, or its process died"
                yield Outcome(check, verdict, remark)


def _attempt(run: Callable[[], str | None]) -> tuple[Verdict, str]:
    try:
        return Verdict.PASSED, run() or ""
    except Skipped as reason:
        return Verdict.SKIPPED, str(reason)
    except (Failed, *REFUSALS) as error:
        return Verdict.FAILED, str(error)
    except Exception as error:  # a report is most needed when something unforeseen breaks
        return Verdict.FAILED, f"{type(error).__name__}: {error}"
