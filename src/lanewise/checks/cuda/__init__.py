"""The checks, by the rules of CUDA C++. `grading` runs them."""
