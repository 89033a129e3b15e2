"""The CUDA C++ front end."""
