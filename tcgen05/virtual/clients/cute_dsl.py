"""The CuTe DSL embeds cubins in its host code, so we note the PTX of each as it is compiled.

This is the virtual GPU's only use of the DSL's private modules.
"""

import functools
import re
import tempfile
from pathlib import Path
from typing import Any

from tcgen05.virtual import known_ptx

_DUMP_OPTION = "dump-{}-path"


def watch_compiler(compiler: Any) -> None:
    compile_module = compiler.Compiler.compile

    @functools.wraps(compile_module)
    def compile_and_remember(self: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            pipeline, ptx_stem = _with_dump(pipeline, "ptx", folder)
            pipeline, cubin_stem = _with_dump(pipeline, "cubin", folder)
            compiled = compile_module(self, module, pipeline, *args, **kwargs)
            for cubin in cubin_stem.parent.iterdir():
                rest = cubin.name.removeprefix(cubin_stem.name)  # such as ".sm_100a.cubin"
                ptx = Path(f"{ptx_stem}{rest.removesuffix('.cubin')}.ptx")
                if re.fullmatch(r"\.sm_\w+\.cubin", rest) and ptx.exists():
                    known_ptx.remember(cubin.read_bytes(), ptx.read_text(encoding="utf-8"))
        return compiled

    compiler.Compiler.compile = compile_and_remember


def _with_dump(pipeline: str, what: str, folder: str) -> tuple[str, Path]:
    """The pipeline, made to dump `what` if it does not already, and how the path of the dump begins."""
    option = _DUMP_OPTION.format(what)
    if found := re.search(rf"{option}='([^']*)'", pipeline):
        return pipeline, Path(found[1])
    stem = Path(folder, "kernel")
    return pipeline.replace("cubin-format=bin", f"cubin-format=bin {option}='{stem}'"), stem
