"""The rules by which numbers take types, and arithmetic on them."""
