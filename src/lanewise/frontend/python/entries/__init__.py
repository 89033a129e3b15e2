"""Types a whole kernel, stencil, actor or library function."""
