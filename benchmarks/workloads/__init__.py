"""The kernels of the `applications` group, as a CUDA programmer writes them. Tune the compiler, never these kernels.

Each workload has a rival of the same name in `with_numba.py`, which takes the same arguments.
"""

from benchmarks.workloads import graphs, images, layers, particles, products, serving, tokens

_SUBJECTS = layers, tokens, serving, products, graphs, particles, images
TUNED = [workload for module in _SUBJECTS for workload in module.WORKLOADS]
