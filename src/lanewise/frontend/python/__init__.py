"""From a Python function to typed IR: names, types and inlining. `core/context.py` tells how."""
