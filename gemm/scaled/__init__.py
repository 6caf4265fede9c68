"""Block-scaled operands: quantising them, describing them, and multiplying them."""
