"""Array values, their lengths and joins, and the bodies of the operations that make them."""
