"""How large a program may be. Each limit is far above real programs, and keeps a runaway one from taking hours."""

MAX_LINES = 10_000
"""In one function's source."""
MAX_OPERATIONS = 100_000
"""In one kernel, once helpers and loops over tuples are expanded."""
OPERATIONS_OF_A_CALL = 10
"""Inlining a call takes as long as emitting this many operations, so it counts as that many."""
MAX_CALL_DEPTH = 32
MAX_NESTING = 128
"""The depth of branches, loops and calls within one another. Each `elif`, `and` and `or` is one deeper."""
MAX_EXPRESSION_DEPTH = 1000
"""Each operator of a chain such as `a + b + c` is one level deeper."""
MAX_TUPLE_VALUES = 10_000
"""In one tuple, counting those in nested tuples."""
MAX_SMALL_ELEMENTS = 256
"""In an array that a thread computes with."""
MAX_UNROLLED_OPERATIONS = 20_000
"""In a loop that is unrolled because it indexes such an array. A larger one stays a loop."""
