"""Compiles with the real NVRTC, caches the results, and parses cubins."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

from support.cuda import build

from lanewise.devices.cuda import nvrtc

ARCHITECTURES = (75, 90, 100)
_compile = nvrtc._compile
_TOOLS = build.digest(nvrtc.version(), Path(nvrtc.__file__).read_bytes())
_LATEST = {}
"""Two sources may give one cubin, though only one of them may overflow."""
_FEATURE = re.compile(r'\b(?:__|lw_|atomic)\w+(?:<[^<>();]*>)?|\basm\b[^"]*"[^"]*"')
_features_seen = set()


def _is_worth_compiling_everywhere(source, fast_math):
    """Architectures differ only in intrinsics, helpers and instructions. True for a new one, and for 1 source in 16."""
    features = {(feature, fast_math) for feature in _FEATURE.findall(source)}
    is_new = not features <= _features_seen
    _features_seen.update(features)
    return is_new or build.digest(source).startswith("0")


def compile_and_record(source, arch, fast_math, product):
    """Replaces `nvrtc._compile`. It records each cubin's source, and compiles some for all of `ARCHITECTURES`."""
    if product != "CUBIN":
        return _compile(source, arch, fast_math, product)
    if _is_worth_compiling_everywhere(source, fast_math):
        for other in ARCHITECTURES:
            cubin(source, other, fast_math)
    image = cubin(source, arch, fast_math)
    note_source(image, source)
    return image


def note_source(image, source):
    """Records the source of a cubin. The stand-in driver cannot run machine code, so it runs the source."""
    digest = build.digest(image[: elf_size(image)])
    _LATEST[digest] = source
    build.stored(f"sources/{digest}.cu", lambda path: path.write_text(source))


def cubin(source, arch=90, fast_math=False):
    name = f"{_TOOLS}/{build.digest(source, arch, fast_math)}.cubin"
    return build.stored(name, lambda path: path.write_bytes(_compile(source, arch, fast_math, "CUBIN"))).read_bytes()


def source_of(image):
    digest = build.digest(image)
    return _LATEST.get(digest) or (build.STORE / f"sources/{digest}.cu").read_text()


def elf_size(header):
    """The size of an ELF file, worked out from its first 64 bytes, since the driver is given no length."""
    programs, sections = struct.unpack_from("<QQ", header, 32)
    program_size, program_count, section_size, section_count = struct.unpack_from("<4H", header, 54)
    return max(programs + program_size * program_count, sections + section_size * section_count)


def sections_of(image):
    (table,), (size, count, names) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<3H", image, 58)
    headers = [struct.unpack_from("<I20xQQ", image, table + k * size) for k in range(count)]
    strings = image[headers[names][1] :]
    return {strings[name : strings.index(0, name)].decode(): image[at : at + length] for name, at, length in headers}


class Entry(NamedTuple):
    parameters: list
    """The offset and size of each parameter."""
    max_threads: int


def entry_of(image, name):
    """The kernel's metadata from the cubin's `.nv.info` section, or None if there is no such kernel."""
    if (notes := sections_of(image).get(f".nv.info.{name}")) is None:
        return None
    parameters, max_threads, at = [], 1024, 0
    while at < len(notes):
        form, attribute, size = struct.unpack_from("<BBH", notes, at)
        if (form, attribute) == (4, 0x17):
            offset, flags = struct.unpack_from("<6xHI", notes, at + 4)
            parameters.append((offset, flags >> 18))
        elif (form, attribute) == (4, 0x05):
            (max_threads,) = struct.unpack_from("<I", notes, at + 4)
        at += 4 + size * (form == 4)
    return Entry(sorted(parameters), max_threads)


def cost(source, arch=90, fast_math=False):
    from benchmarks.sass import cost_of

    return cost_of(cubin(source, arch, fast_math))
