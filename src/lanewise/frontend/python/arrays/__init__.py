"""Types an array function into one sequential program, whose parallel loops are sweeps.

An array is a rule for its elements, so maps and views fuse with whatever reads them, until something needs memory.
"""
