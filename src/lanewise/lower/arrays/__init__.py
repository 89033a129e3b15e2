"""Cuts an array function into kernels, and a plan for the host."""
