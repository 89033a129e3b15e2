"""Evaluates Python's syntax tree. Its modules call one another, as the grammar does."""
