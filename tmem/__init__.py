"""Blackwell's tensor memory: 128 lanes by 512 columns of 32-bit cells in each CTA.

Addresses, plans and layouts are pure Python. The intrinsics are for CuTe DSL kernels, and load the DSL on first use.
"""

from typing import TYPE_CHECKING

from tmem.accumulators import AccumulatorLayout
from tmem.addresses import COLUMNS, LANES, address, column_of, for_warp, lane_of
from tmem.columns import ColumnPlan, ColumnRange, allocation_size
from tmem.copy_shapes import CopyShape
from tmem.fragments import Fragment
from tmem.lazy import lazy_attributes
from tmem.operands import MetadataLayout, OperandLayout, ScaleColumns

if TYPE_CHECKING:
    from tmem.allocator import alloc, allocated_address, allocation, dealloc, relinquish
    from tmem.copies import copy, copy_scales, shift
    from tmem.registers import load, load_reduce, store, wait_load, wait_store
else:
    __getattr__, __dir__ = lazy_attributes(__name__, ("tmem.allocator", "tmem.registers", "tmem.copies"))

__all__ = [
    "COLUMNS",
    "LANES",
    "AccumulatorLayout",
    "ColumnPlan",
    "ColumnRange",
    "CopyShape",
    "Fragment",
    "MetadataLayout",
    "OperandLayout",
    "ScaleColumns",
    "address",
    "alloc",
    "allocated_address",
    "allocation",
    "allocation_size",
    "column_of",
    "copy",
    "copy_scales",
    "dealloc",
    "for_warp",
    "lane_of",
    "load",
    "load_reduce",
    "relinquish",
    "shift",
    "store",
    "wait_load",
    "wait_store",
]
