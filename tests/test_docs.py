"""The README's and the manual's code runs and says what they say, and their links lead somewhere."""

import ast
import functools
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import gemm.cli
import tcgen05.cli

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
APPS = {"tcgen05": tcgen05.cli.app, "tcgen05-gemm": gemm.cli.app}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(language, pattern):
    return [found for page in PAGES for block in blocks(page, language) for found in re.findall(pattern, block)]


def run(command, folder=ROOT):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": {**os.environ, "PATH": search_path}}
    return subprocess.run(command, cwd=folder, text=True, **options)


PROGRAMS = {page: "\n".join(blocks(page, "python")) for page in PAGES}


@pytest.mark.parametrize("page", [path for path, source in PROGRAMS.items() if source], ids=lambda path: path.name)
def test_a_pages_python_blocks_are_one_program(page, tmp_path):
    assert "assert " in PROGRAMS[page]
    (tmp_path / "example.py").write_text(PROGRAMS[page], "utf-8")  # the DSL reads a kernel's source from its file
    if '"cuda"' in PROGRAMS[page]:
        pytest.importorskip("torch")
        done = run(["tcgen05", "run", "--arch", "sm_90a", "--sms", "4", "--strict", tmp_path / "example.py"])
        assert done.returncode == 0, done.stdout
    else:
        runpy.run_path(str(tmp_path / "example.py"))


@pytest.mark.parametrize(
    ("command", "shown"), commands("console", r"(?m)^\$ (.*)\n((?:[^$].*\n)*)"), ids=lambda x: x[:50]
)
def test_a_console_block_shows_lines_that_its_command_prints(command, shown):
    """`...` stands for anything."""
    if command.startswith("tcgen05 run"):
        pytest.importorskip("torch")
    done = run(shlex.split(command))
    assert done.returncode == ("tcgen05: error" in shown), done.stdout
    for line in shown.splitlines():
        assert re.search(".*".join(map(re.escape, line.split("..."))), done.stdout), done.stdout


@pytest.mark.parametrize("line", commands("sh", r"(?m)^tcgen05(?:.*\\\n)*.*"), ids=lambda line: line[:50])
def test_a_command_that_cannot_run_here_has_those_options(line):
    name, word, *words = shlex.split(line.replace("\\\n", ""), comments=True)
    command = typer.main.get_command(APPS[name]).commands[word]
    own = words[: next((i for i, x in enumerate(words) if x in APPS or x == "-m" or x.endswith(".py")), None)]
    known = {option for parameter in command.params for option in parameter.opts + parameter.secondary_opts}
    assert {word for word in own if word.startswith("--")} <= known


def spelled(node):
    """On one line, with no comments, however it was formatted."""
    return " ".join(ast.unparse(node).split())


@functools.cache
def code_that_runs():
    paths = [*ROOT.glob("examples/*.py"), *ROOT.glob("tests/**/test_*.py"), ROOT / "gemm/kernels/blackwell.py"]
    return [spelled(ast.parse(path.read_text("utf-8"))) for path in paths]


@pytest.mark.parametrize("fragment", [block for page in PAGES for block in blocks(page, "py")], ids=lambda x: x[:50])
def test_a_fragment_is_taken_from_an_example_or_a_test(fragment):
    """`...` stands for anything. `test_doc_fragments.py` runs those that have no other home."""
    pattern = ".*?".join(re.escape(part) for line in ast.parse(fragment).body for part in spelled(line).split("..."))
    assert any(re.search(pattern, source) for source in code_that_runs())


def test_the_readmes_excerpt_is_from_the_reference_kernel():
    (excerpt,) = blocks(ROOT / "README.md", "py")
    assert " ".join(excerpt.split()) in " ".join((ROOT / "gemm/kernels/blackwell.py").read_text("utf-8").split())


def test_the_readmes_picture_is_what_its_command_draws(tmp_path):
    run(shlex.split(re.search(r"`(tcgen05 layout .*?)`", PAGES[ROOT / "README.md"])[1]), tmp_path)
    assert (tmp_path / "tile.svg").read_bytes() == (ROOT / "docs/pictures/tile.svg").read_bytes()


def test_every_example_is_listed():
    assert [path.name for path in ROOT.glob("examples/*.py") if path.name not in PAGES[ROOT / "docs/examples.md"]] == []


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
