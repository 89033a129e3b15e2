"""Workloads that the compiler was not tuned on. Do not read, profile or time these while tuning it."""

from benchmarks.workloads.held_out import grids, inference, irregular, training

HELD_OUT = [workload for module in (training, inference, irregular, grids) for workload in module.WORKLOADS]
