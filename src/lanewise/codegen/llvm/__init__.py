"""The CPU's code generator: from lowered IR to LLVM IR, with one warp as one SIMD vector.

`source.generate` is the entry point. Each folder imports only from those after it: `control` walks the kernel's
regions; `memory` emits its accesses, and `driver` the loops over blocks and warps; `values` holds and computes each
value; `emit` builds the text. They all follow the decisions of `schedule`, which emits nothing.
"""
