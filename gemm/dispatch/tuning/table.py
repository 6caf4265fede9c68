"""What tuning found, and its file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import filelock

from descriptors.integers import round_up
from gemm.errors import GemmError
from tcgen05.runtime.bundle import replacing

FORMAT_VERSION = 1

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
    try:
        content = json.loads(path.read_text("utf-8-sig"))
        if (version := int(content["version"])) == FORMAT_VERSION:
            return dict(map(_entry, content["entries"]))
    except OSError as error:
        raise GemmError(f"the tuning file {path} cannot be read ({error.strerror}): check the path") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise GemmError(
            f"{path} is not a whole tuning file ({error!r}): make it again with `tcgen05-gemm tune`"
        ) from None
    raise GemmError(f"{path} has format {version}, and this release reads format {FORMAT_VERSION}: upgrade tcgen05")


def merge_into(path: Path, verdicts: dict[Key, Verdict]) -> None:
    """Add to the file, keeping what other processes have put there. Readers see the old file or the new."""
    with filelock.FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):
        merged = (read(path) if path.exists() else {}) | verdicts
        entries = [{"gpu": key[0], "problem": key[1], **asdict(merged[key])} for key in sorted(merged)]
        with replacing(path) as partial:
            partial.write_text(json.dumps({"version": FORMAT_VERSION, "entries": entries}, indent=1), "utf-8")


def _entry(fields: dict) -> tuple[Key, Verdict]:
    times = {str(name): float(time) for name, time in fields["microseconds"].items()}
    verdict = Verdict(int(fields["m"]), fields["winner"], times)
    if verdict.m < 1 or verdict.winner not in times:
        raise ValueError(f"the entry for {fields['problem']} names no timed winner")
    return (str(fields["gpu"]), str(fields["problem"]), verdict.m), verdict
