"""One more workload of each family. Do not read, profile or time these while tuning the compiler."""

from benchmarks.workloads.held_out import dense, irregular

HELD_OUT = dense.WORKLOADS + irregular.WORKLOADS
