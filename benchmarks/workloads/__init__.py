"""The kernels of the `applications` group, as a CUDA programmer writes them. Tune the compiler, never these kernels.

Each workload has a rival of the same name in `with_numba.py`, which takes the same arguments.
"""

from benchmarks.workloads import graphs, images, layers, particles, products, tokens

TUNED = [workload for module in (layers, tokens, products, graphs, particles, images) for workload in module.WORKLOADS]
