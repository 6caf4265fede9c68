"""MkDocs hooks for the pages that are made from code: the reference, and each source file that the manual links to."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File, Files

import gemm.cli
import tcgen05.cli

ROOT = Path(__file__).parents[1]
SOURCE_LINK = re.compile(r"\]\(\.\./([\w/]+\.py)\)")
PTX_MODULES = "arithmetic cluster convert cp_async dependent_launch launch_control memory mma_sync threads tma wgmma"
REFERENCE = {
    "descriptors": ("Descriptors", ["descriptors", "descriptors.strategies"]),
    "tmem": ("Tensor memory", ["tmem"]),
    "tcgen05": ("tcgen05 intrinsics", ["tcgen05.mma", "tcgen05"]),
    "ptx": ("Other intrinsics", ["tcgen05.ptx", *(f"tcgen05.ptx.{name}" for name in PTX_MODULES.split())]),
    "pipeline": ("Pipeline parts", ["tcgen05.pipeline", "tcgen05.testing"]),
    "runtime": ("Runtime", ["tcgen05.runtime"]),
    "sim": ("Simulator", ["tcgen05.sim"]),
    "gemm": ("GEMM library", ["gemm", "gemm.nn"]),
    "kernels": ("GEMM configurations", ["gemm.launches", "gemm.kernels.configs"]),
}


def on_files(files: Files, config: Any) -> None:
    linked = {path for page in files.documentation_pages() for path in SOURCE_LINK.findall(page.content_string)}
    pages = {f"source/{path}.md": f"# {path}\n\n````py\n{(ROOT / path).read_text('utf-8')}````" for path in linked}
    for name, (title, modules) in REFERENCE.items():
        pages[f"reference/{name}.md"] = "\n\n".join([f"# {title}", *(f"::: {module}" for module in modules)])
    apps = {"tcgen05": tcgen05.cli.app, "tcgen05-gemm": gemm.cli.app}
    commands = (line for name, app in apps.items() for line in described(name, typer.main.get_command(app)))
    pages["reference/commands.md"] = "\n".join(["# Commands", *commands])
    for uri, content in pages.items():
        files.append(File.generated(config, uri, content=content))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """A link to a source file works as it is in the repository, and here leads to that file's page."""
    return SOURCE_LINK.sub(r"](source/\1.md)", markdown)


def described(name: str, command: Any) -> Iterator[str]:
    yield f"\n{'###' if ' ' in name else '##'} `{name}`\n\n{command.help}\n"
    if command.params:
        yield "| Argument | Default | Meaning |\n|---|---|---|"
    for parameter in command.params:
        spelled = ", ".join(f"`{word}`" for word in (*parameter.opts, *parameter.secondary_opts))
        default = "required" if parameter.required else "" if parameter.default in (None, False) else parameter.default
        choices = ", ".join(f"`{choice}`" for choice in getattr(parameter.type, "choices", ()))
        yield f"| {spelled} | {default} | {parameter.help or ''} {choices and f'One of {choices}.'} |"
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from described(f"{name} {child}", subcommand)
