import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "module", ["descriptors", "tmem", "tcgen05", "tcgen05.pipeline", "tcgen05.sim", "tcgen05.runtime", "gemm"]
)
def test_importing_loads_neither_the_dsl_nor_the_driver(module):
    code = f"import sys, {module}; print(sorted({{'cutlass', 'cuda.bindings', 'torch'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "[]"
