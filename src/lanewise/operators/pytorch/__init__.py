"""Calls as operators of PyTorch.

| Module | Job |
| --- | --- |
| `tensors.py` | runs a call on tensors, or makes its results without memory |
| `library.py` | registers a call with the dispatcher, so that a graph can hold it |
| `autograd.py` | reverse mode, forward mode and `torch.vmap` |
| `calls.py` | chooses among those for a plain call |
| `dynamo.py` | brings a call from `torch.compile` to `calls.py` |
| `guards.py` | makes `torch.compile` trace again when a captured name is rebound |

An operator is registered only when a tracer asks for it. Eager autograd needs none.
"""
