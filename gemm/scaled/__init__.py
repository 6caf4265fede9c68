"""Operands with scales: quantising them, describing them, and unpacking them for a product."""
