"""What `tcgen05 run` was asked for. It reaches the program, and the program's children, in one environment variable."""

import dataclasses
import json
import os
from dataclasses import dataclass
from typing import Literal, Self

VARIABLE = "TCGEN05_VIRTUAL_GPU"


def is_active() -> bool:
    """Whether this process has the virtual GPU."""
    return VARIABLE in os.environ


@dataclass(frozen=True)
class Settings:
    arch: str = "sm_100a"
    sms: int | None = None
    """Left out, the GPU has as many as the real one."""
    seed: int = 0
    strict: bool = False
    keep_going: bool = False
    profile: bool = False
    numerics: Literal["fast", "hardware"] = "fast"
    journal: str = ""
    """The file in which every process of the run notes what happens."""
    cache: str = ""
    """The folder for what outlives a run: the shim, compilers' caches and the PTX of their cubins."""

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(dataclasses.asdict(self))}

    @classmethod
    def inherited(cls) -> Self:
        return cls(**json.loads(os.environ[VARIABLE]))
