"""Workloads that the compiler was not tuned on. Do not read, profile or time these while tuning it."""

from benchmarks.workloads.workload import Workload

HELD_OUT: list[Workload] = []
