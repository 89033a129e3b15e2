"""Checks a system before it starts, and lays out its memory."""
