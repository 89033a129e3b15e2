"""Workloads that the compiler was not tuned on. Do not read, profile or time these while tuning it."""

from benchmarks.workloads.held_out import irregular, pictures, serving, training

HELD_OUT = [workload for module in (training, serving, irregular, pictures) for workload in module.WORKLOADS]
