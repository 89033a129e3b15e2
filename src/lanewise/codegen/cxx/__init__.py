"""Prints lowered IR as readable source for GPUs, in any language of the C family that has a table in `dialects`."""
