"""SVG pictures: the lanes that reach each line of a kernel, and a plan's use of memory."""
