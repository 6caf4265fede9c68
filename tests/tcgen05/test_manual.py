"""The examples in the toolkit's manual pages run, and their own assertions hold."""

import re
import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["descriptors", "tmem", "intrinsics"])
def test_examples(page, tmp_path):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text("utf-8")
    source = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert "assert " in source
    (tmp_path / "example.py").write_text(source, "utf-8")  # the DSL reads a kernel's source from its file
    runpy.run_path(str(tmp_path / "example.py"))
