"""The `opencl` target, on PyOpenCL."""
