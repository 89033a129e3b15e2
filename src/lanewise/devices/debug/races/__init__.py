"""The race detector of the `debug` target."""
