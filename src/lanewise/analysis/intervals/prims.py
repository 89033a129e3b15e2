"""The range of a type."""

from lanewise.ir.prim_ranges import full_range

__all__ = ["full_range"]
