"""Types an array function into the array IR of `ir/arrays/nodes.py`.

Each combinator emits its operations once, where it is written, and gives an `ArrayValue`: the IR's arrays, with what
only the type checker knows of their elements and sizes. Nothing is fused or stored here. `lower/arrays/` decides that.

- `core/` has array values, their lengths and their joins, and builds the bodies of operations.
- `combinators/` has `lw.map`, `lw.reduce` and the rest.
- `translator.py` connects them to Python's syntax, and `function.py` is the entry point.
"""
