"""Integer arithmetic for the checks. It knows nothing of kernels.

`poly` holds the size expressions of signatures, and `ranges` does interval arithmetic. The rest is a solver for
`terms` and `formulas`: start with `solver`, which tells how the parts work together.
"""
