"""Builds the text of an LLVM function. It knows nothing of warps or kernels."""
