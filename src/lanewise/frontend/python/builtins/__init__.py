"""The other functions that compiled code can call: those of Python, `math` and `lw`."""
