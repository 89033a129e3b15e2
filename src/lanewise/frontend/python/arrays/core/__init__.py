"""Pull arrays, their lengths and storage, and the parallel loops that read them."""
