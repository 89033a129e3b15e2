"""The whole programs of the `array_programs` group, as array functions, in Numba, and in NumPy or SciPy."""
