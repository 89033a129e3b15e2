"""Starts, watches and ends a system. `engine` explains how."""
