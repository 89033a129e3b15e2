"""The held-out workloads as one writes them for a CPU."""
