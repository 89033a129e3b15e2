"""The objects that `@lw.kernel`, `@lw.stencil` and `@lw.parallel` make, and the driver that compiles them.

A definition has one *variant* for each specialisation: a choice of types, constants, block and warp size. A variant is
typed once. Its `Compilation` then checks it, and lowers, compiles and loads it for each device that it runs on.
"""
