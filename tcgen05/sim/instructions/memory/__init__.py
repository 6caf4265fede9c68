"""Loads, stores and atomics that threads make themselves."""

from . import async_stores, atomics, cp_async, load_store, matrix_moves  # noqa: F401
