"""What tuning found, and its file."""

from dataclasses import asdict, dataclass
from pathlib import Path

import filelock

from descriptors.integers import round_up
from gemm.dispatch.stored import FileFormat

FORMAT_VERSION = 1

_FORMAT = FileFormat("tuning file", FORMAT_VERSION, "tcgen05-gemm tune")
_LOCK_SECONDS = 60

Key = tuple[str, str, int]
"""The GPU, the problem apart from its M, and M."""


@dataclass(frozen=True)
class Verdict:
    m: int
    """The M that was timed."""
    winner: str
    """The engine, by its route's name."""
    microseconds: dict[str, float]
    """Every candidate that was timed."""


def bucket_of(m: int) -> int:
    """The least of 1, 2, 4, ... 32, 64, 96, ... 256, 320, ... 512, 640, ... that is no less than `m`."""
    power = 1 << (m - 1).bit_length()
    step = max(min(power, 32), power // 8)
    return round_up(m, step)


def sizes_up_to(m: int) -> list[int]:
    """`m`, then the top of each smaller bucket."""
    tops = [1]
    while tops[-1] < m:
        tops.append(bucket_of(tops[-1] + 1))
    return [m, *reversed(tops[:-1])]


def read(path: Path) -> dict[Key, Verdict]:
    return _FORMAT.read(path, lambda content: dict(map(_entry, content["entries"])))


def merge_into(path: Path, verdicts: dict[Key, Verdict]) -> None:
    """Add to the file, keeping what other processes have put there."""
    with filelock.FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):
        merged = (read(path) if path.exists() else {}) | verdicts
        entries = [{"gpu": key[0], "problem": key[1], **asdict(merged[key])} for key in sorted(merged)]
        _FORMAT.write(path, entries=entries)


def _entry(fields: dict) -> tuple[Key, Verdict]:
    times = {str(name): float(time) for name, time in fields["microseconds"].items()}
    verdict = Verdict(int(fields["m"]), fields["winner"], times)
    if verdict.m < 1 or verdict.winner not in times:
        raise ValueError(f"the entry for {fields['problem']} names no timed winner")
    return (str(fields["gpu"]), str(fields["problem"]), verdict.m), verdict
