"""`python -m support.cuda.run MODULE ARGS` runs a module where `cuda` works: on the card, or on the stand-in."""

import runpy
import sys

from support.cuda.target import cuda_target

if __name__ == "__main__":
    del sys.argv[0]
    with cuda_target():
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
