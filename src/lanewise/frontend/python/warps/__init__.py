"""The functions and methods by which threads work together."""
