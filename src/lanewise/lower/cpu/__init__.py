"""Passes that only the CPU needs."""
