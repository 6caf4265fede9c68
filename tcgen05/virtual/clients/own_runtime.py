"""`tcgen05.runtime` loads cubins, which may come from its cache or a bundle, so we note the PTX of each just before."""

import functools
from typing import Any

from tcgen05.virtual import known_ptx


def watch_loads(module: Any) -> None:
    load = module.Gpu._function

    @functools.wraps(load)
    def remember_and_load(gpu: Any, kernel: Any) -> Any:
        if kernel.cubin and kernel not in gpu._functions:
            known_ptx.remember(kernel.cubin, kernel.ptx)
        return load(gpu, kernel)

    module.Gpu._function = remember_and_load
