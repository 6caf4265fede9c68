"""Arithmetic on arrays: float formats, the tensor cores' sums, and the layouts of MMA fragments."""
