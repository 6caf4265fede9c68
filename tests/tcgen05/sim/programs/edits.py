"""Small edits of a kernel's PTX."""

import linecache
import re


def edit(pattern, replacement="", which=None):
    """Replace every match, as editing one line of an unrolled source would, or only match number `which`."""

    def apply(ptx):
        matches = list(re.finditer(pattern, ptx))
        assert matches, f"the kernel has no {pattern}"
        for match in reversed(matches if which is None else [matches[which]]):
            ptx = ptx[: match.start()] + match.expand(replacement) + ptx[match.end() :]
        return ptx

    return apply


def drop(opcode, which=None):
    return edit(rf"(@!?%?\w+\s+)?\b{opcode}[^;]*;", which=which)


def skip_wait(which):
    return edit(r"mbarrier\.try_wait\S*\s+(%?\w+),[^;]*;", r"mov.pred \1, -1;", which)


def skip_waits_of(source):
    """Skip every wait that comes from a line of Python with this text."""

    def apply(ptx):
        files = dict(re.findall(r'\.file\s+(\d+) "([^"]+)"', ptx))

        def edited(code):
            chosen = "try_wait" in code[0] and source in linecache.getline(files[code[1]], int(code[2]))
            return skip_wait(None)(code[0]) if chosen else code[0]

        return re.sub(r"(?s)\.loc\s+(\d+) (\d+)(?:(?!\.loc).)*begin inline asm.*?end inline asm", edited, ptx)

    return apply


def line(name, old=r"\S.*", new=""):
    """Edit the ring GEMM's line with this name; by default, remove it."""
    return edit(rf"(?m)^(.*?){old}(.*// {name})$", rf"\g<1>{new}\g<2>")
