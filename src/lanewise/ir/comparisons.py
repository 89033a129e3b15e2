"""The primitives that compare two values, and how they relate to each other."""

from __future__ import annotations

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
"""Each with its symbol, which is the same in Python and in C."""
BY_SYMBOL = {symbol: name for name, symbol in COMPARISONS.items()}
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
"""The one that says the same with its operands swapped."""
NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
"""The one that says the opposite. With a NaN, that holds only for `eq` and `ne`."""
