"""`make gpu-test`: the tests that use the `cuda` target, within the few minutes for which a card may be at hand."""
