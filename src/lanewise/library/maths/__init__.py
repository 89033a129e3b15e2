"""Maths functions for the CPU, written in lanewise so that they compile to vector code for a whole warp.

Each takes `fp`, the module of constants for its floating-point type (`single` or `double`), and then the intrinsic's
arguments. They compute every case and select among the results, so that lanes do not diverge. Only rare, slow cases are
under an `if`.

A code generator may fuse any product with a following sum. So where the rounding of a product matters, the code calls
`fma` explicitly.
"""
