"""Hopper's kernels, on wgmma."""
