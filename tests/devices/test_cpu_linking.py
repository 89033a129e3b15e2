"""Linking does not depend on where the process has room."""

import subprocess
import sys

FRAGMENTED = r"""
import ctypes as c
import mmap
from lanewise.codegen.llvm.machine import host
from lanewise.devices.cpu.loader import Library

code = host().object_code("define double @f(double %x) {\n%y = fmul double %x, 1.25\nret double %y\n}")
libc = c.CDLL(None)
libc.mmap.restype = c.c_void_p


def reserve(size):
    return libc.mmap(None, c.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, c.c_long(0))


earlier = Library(code, ["f"])
hole, large = reserve(mmap.PAGESIZE), reserve(3 << 30)
for _ in range(50_000):
    if reserve(mmap.PAGESIZE) < large:
        break
libc.munmap(c.c_void_p(hole), c.c_size_t(mmap.PAGESIZE))
library = Library(code, ["f"])
print(c.CFUNCTYPE(c.c_double, c.c_double)(library.addresses["f"])(4.0))
"""


def test_one_free_page_far_from_all_the_others():
    ran = subprocess.run([sys.executable, "-c", FRAGMENTED], capture_output=True, text=True, check=True)
    assert float(ran.stdout) == 4.0 * 1.25
