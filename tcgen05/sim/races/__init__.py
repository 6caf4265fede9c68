"""Happens-before: who knows of which access, and whether two accesses to the same bytes are ordered."""
