"""Makes a call of a definition into an operator of PyTorch or JAX, from nothing but its signature.

`runtime/interception.py` sends here the calls that a framework must see. `calls.py` takes such a call apart into
operands, which the framework traces, and the rest, which is fixed. `shapes.py` gives the types of the results without
running anything, and `derivatives.py` gives the derivatives as further calls, so that those are operators too. Only
`pytorch/` and `jax_calls.py` import a framework.
"""
