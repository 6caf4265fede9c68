"""Kernels for a few rows on any GPU, which read their operands straight into registers."""
