"""The targets. `registry.py` has a record for each, `base.py` has the interfaces, and each folder implements them."""
