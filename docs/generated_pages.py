"""MkDocs hooks for the pages made from code: the commands' help, and each source file that the manual links to."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File, Files
from rich.text import Text
from typer.testing import CliRunner

import gemm.cli
import tcgen05.cli

ROOT = Path(__file__).parents[1]
SOURCE_LINK = re.compile(r"\]\(\.\./([\w/]+\.py)\)")


def on_files(files: Files, config: Any) -> None:
    linked = {path for page in files.documentation_pages() for path in SOURCE_LINK.findall(page.content_string)}
    pages = {f"source/{path}.md": f"# {path}\n\n````py\n{(ROOT / path).read_text('utf-8')}````" for path in linked}
    apps = {"tcgen05": tcgen05.cli.app, "tcgen05-gemm": gemm.cli.app}
    commands = (text for name, app in apps.items() for text in help_of(app, typer.main.get_command(app), name))
    pages["reference/commands.md"] = "\n\n".join(["# Commands", *commands])
    for uri, content in pages.items():
        files.append(File.generated(config, uri, content=content))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """A link to a source file works as it is in the repository, and here leads to that file's page."""
    return SOURCE_LINK.sub(r"](source/\1.md)", markdown)


def help_of(app: typer.Typer, command: Any, name: str, *words: str) -> Iterator[str]:
    """A section with the command's own `--help`, and then one for each of its subcommands."""
    text = CliRunner().invoke(app, [*words, "--help"], prog_name=name, env={"COLUMNS": "78"}).output
    yield f"{'###' if words else '##'} `{' '.join([name, *words])}`\n\n```\n{Text.from_ansi(text).plain.strip()}\n```"
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from help_of(app, subcommand, name, *words, word)
