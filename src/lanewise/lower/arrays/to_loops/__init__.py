"""Lowers the array IR to one sequential program over buffers, in which the loops that may run in parallel are marked.

Two analyses come first, and each takes time in proportion to the function's length.

- `storage.py` decides which maps are stored. Any other is fused into each of its readers.
- `in_place.py` finds where an array is dead, so that a scatter may overwrite it.

`translate.py` then walks the function once. To it, an array is a pull array (`pull.py`): something that emits the code
for the element at a given index. A `Map` emits nothing where it stands, and its body is translated again wherever an
element is read. A consumer such as a `Reduce` emits a `ParallelLoop` and reads its vectors in the body. That is all
there is to vertical fusion. `joins.py` takes arrays out of branches and around loops.

Only the host can allocate. An array that is stored inside a map therefore gets a part of one buffer, which is allocated
before the outermost loop (`memory.py`). That needs a bound on its length (`bounds.py`). If there is none, or if an
element launches a kernel, the map becomes a sequential loop on the host.
"""
