"""The constants of the time model, and the files that hold them for each GPU."""

import functools
import math
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from descriptors import architecture
from gemm.dispatch.stored import FileFormat

FORMAT_VERSION = 1
CYCLES_PER_MICROSECOND = 1755
FP8_COSTS = ("part", "scale", "promotion_energy")

_FORMAT = FileFormat("file of costs", FORMAT_VERSION, "tcgen05-gemm fit")
_SHIPPED = Path(__file__).with_name("costs.json")


@dataclass(frozen=True)
class Costs:
    """In cycles, unless a name says otherwise. They are fitted to put kernels in order, not to describe the chip."""

    line: float
    """For each line of 128 bytes that TMA writes into an SM."""
    zero_line: float
    """More, for each line of zeros that it writes because an operand is shorter than one tile."""
    ragged_line: float
    """The same for the last tile of a longer operand, which slows only some of the CTAs."""
    straddling: float
    """The extra traffic from L2, in lines, for a line that starts within one of its sectors of 32 bytes."""
    operand_line: float
    """For each line that the tensor cores read from shared memory."""
    load_latency: float
    tile: float
    """To turn from one tile to the next."""
    stored_row: float
    """For each row of each TMA store. Narrow and swapped chunks have more of them."""
    exposed_element: float
    """For each element whose store is not hidden behind the next tile's MMAs."""
    last_tile: float
    """For each element of the last tile, whose store nothing hides."""
    l2_bytes_per_cycle: float
    dram_bytes_per_cycle: float
    drifting_depth: float
    """The depth of a slice of K over which the CTAs that share an operand fall out of step."""
    dropped: float
    """The share of the weights that a split-K kernel fetches from DRAM again for each further use."""
    multiply_energy: float
    """A GPU at its power limit takes this long for each cycle of MMAs, however many SMs share them."""
    operand_energy: float
    """The same for each line that the tensor cores read."""
    l2_energy: float
    dram_energy: float
    headroom: float
    """How far a cool GPU may exceed its power limit, as a share of it."""
    warming: float
    """The time in which half of that headroom goes."""
    overlap: float
    """The power of the norm that stands for "the slowest decides": near-equal costs get in each other's way."""
    reduction: float
    """For each element of a tile that a cluster sums."""
    cluster: float
    """For each further CTA of a cluster, to launch it and bring it into step."""
    relaunch: float
    """For each further wave of a kernel that is not persistent."""
    launch: float
    slice_sum: float
    """To launch the kernel that adds up slices."""
    slice_bytes_per_cycle: float
    part: float
    """For each FP8 MMA that a consumer waits for, beyond the MMA's own time."""
    scale: float
    """For each scale that one of its threads loads."""
    promotion_energy: float
    """As `multiply_energy`, for each cycle that a consumer spends on those two."""


def costs_for(arch: str, gpu: str = "") -> Costs:
    """Those of the GPU of this name if `TCGEN05_COSTS` or this package has them, or else those of its family."""
    own = os.environ.get("TCGEN05_COSTS")
    known = _cached(_SHIPPED) | (_cached(Path(own).expanduser()) if own else {})
    return known.get(gpu) or known["Blackwell" if architecture(arch).has_tcgen05 else "NVIDIA H100 80GB HBM3"]


def read(path: Path) -> dict[str, Costs]:
    return _FORMAT.read(path, lambda content: {gpu: _checked(values) for gpu, values in content["gpus"].items()})


def merge_into(path: Path, gpu: str, costs: Costs) -> None:
    """Write one GPU's costs, keeping those of any others that the file has."""
    gpus = {name: asdict(values) for name, values in ((read(path) if path.exists() else {}) | {gpu: costs}).items()}
    _FORMAT.write(path, gpus=gpus)


def _checked(values: dict[str, float]) -> Costs:
    numbers = {field.name: float(values[field.name]) for field in fields(Costs)}
    for name in (name for name, number in numbers.items() if not 0 < number < math.inf):
        raise ValueError(f"{name} is {numbers[name]}, but every cost is above zero")
    return Costs(**numbers)


_cached = functools.cache(read)
