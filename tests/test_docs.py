"""The README's and the manual's Python blocks run, their own assertions hold, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
# A fragment that cannot run by itself is fenced as ```py.
PROGRAMS = {path: "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)) for path, text in PAGES.items()}


@pytest.mark.parametrize("page", [path for path, source in PROGRAMS.items() if source], ids=lambda path: path.name)
def test_examples(page, tmp_path):
    assert "assert " in PROGRAMS[page]
    (tmp_path / "example.py").write_text(PROGRAMS[page], "utf-8")  # the DSL reads a kernel's source from its file
    runpy.run_path(str(tmp_path / "example.py"))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('stage.load("b", b_map, (column, step * TILE_K))', "", "nothing loads"),
        ("consumers=Mma(MULTIPLY)", "consumers=MULTIPLY", "would not wait"),
        (
            "as sums:\n            for step in loop(0, steps)",
            "as sums:\n            for step in loop(0, steps + 1)",
            "deadlock",
        ),
        ("accumulate=step > 0", "accumulate=True", "uninitialized"),
    ],
)
def test_the_guides_mistakes_are_reported_as_it_says(old, new, said, tmp_path):
    source = (
        PROGRAMS[ROOT / "docs" / "guide.md"].replace(old, new).replace("runtime.executor_like", "runtime.Simulator")
    )
    (tmp_path / "example.py").write_text(source, "utf-8")
    with pytest.raises(Exception, match=said) as caught:
        runpy.run_path(str(tmp_path / "example.py"))
    assert "example.py:" in str(caught.value)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```|`[^`\]]*`", "", PAGES[page], flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
