"""The compile-time values of expressions, and the state of typing."""
