"""A program that compiles its standard input with hipRTC: `worker.py LIBRARY OUTPUT OPTION...`.

It does not import lanewise, so that it starts quickly.
"""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path

NO_LIBRARY, REFUSED = 3, 4
"""Exit statuses. The reason is on standard error."""


def main(library: str, output: str, *options: str) -> int:
    try:
        api = ctypes.CDLL(library)
    except OSError as error:
        print(error, file=sys.stderr)
        return NO_LIBRARY
    program = ctypes.c_void_p()

    def fetch(product: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(api, f"hiprtcGet{product}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(api, f"hiprtcGet{product}")(program, content)
        return content.raw

    api.hiprtcCreateProgram(ctypes.byref(program), sys.stdin.buffer.read(), b"kernel.hip", 0, None, None)
    words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    if api.hiprtcCompileProgram(program, len(options), words):
        sys.stderr.buffer.write(fetch("ProgramLog").rstrip(b"\0"))
        return REFUSED
    Path(output).write_bytes(fetch("Code"))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
