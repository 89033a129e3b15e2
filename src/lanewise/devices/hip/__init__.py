"""Compiles kernels for AMD GPUs with hipRTC. It cannot launch them."""
