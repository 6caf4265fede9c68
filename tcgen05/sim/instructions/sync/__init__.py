"""Barriers, mbarriers and fences."""

from . import barriers, mbarriers  # noqa: F401
