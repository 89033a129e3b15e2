"""Small arrays: those of constant size that a thread computes with. Each element is an SSA value of its own.

They can change, and several names can see one array, as in NumPy. So a `SmallArray` is only a view of a `Storage`, and
the contents of the storages that have changed are kept for each path, in its region's `heap`.

Where paths join, a value may be a different array on each. It then gets a new storage, which holds a copy and notes the
storages and the memory that it *may alias*. A change to one of two such arrays makes the other stale, and reading a
stale array is refused. So a program either means what it does in NumPy, or does not compile.
"""
