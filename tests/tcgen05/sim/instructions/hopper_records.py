"""The generated sm_90a cases, and a digest of what a Hopper GPU gave for each.

After changing a case, record again on such a GPU: python -m tests.tcgen05.sim.instructions.hopper_records
"""

import json
from pathlib import Path

from tcgen05.runtime import Gpu
from tests.tcgen05.sim.instructions.rig import digest
from tests.tcgen05.sim.instructions.scalar_cases import FORMS, scalar_case
from tests.tcgen05.sim.instructions.tile_cases import BUILDERS

RECORDS = Path(__file__).with_suffix(".json")
CASES = {**dict.fromkeys(FORMS, scalar_case), **BUILDERS}


def run_case(name, executor):
    return CASES[name](name).run(executor)


if __name__ == "__main__":
    gpu = Gpu.get()
    digests = {name: digest(run_case(name, gpu)) for name in CASES}
    RECORDS.write_text(json.dumps({"gpu": gpu.name, "digests": digests}, indent=0) + "\n")
