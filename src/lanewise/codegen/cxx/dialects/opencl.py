"""OpenCL C 1.2. Collectives are spelt with sub-groups, and `lower/opencl/` leaves none for a device without."""

from typing import get_args

from lanewise.codegen.cxx.dialects.base import Dialect
from lanewise.ir import types as t
from lanewise.ir.nodes import AtomicOp

_NUMBERS = {
    t.i8: "char",
    t.i16: "short",
    t.i32: "int",
    t.i64: "long",
    t.u8: "uchar",
    t.u16: "ushort",
    t.u32: "uint",
    t.u64: "ulong",
    t.f32: "float",
    t.f64: "double",
}
_SPACES = {"global": "__global ", "shared": "__local ", "local": ""}
_ATOMICS = (
    *get_args(AtomicOp),
    "narrow_cas",
    "add_f16",
    "add_bf16",
    *(f"float_{name}" for name in ("add", "sub", "min", "max")),
)

_EXTENSIONS = "\n".join(
    f"#ifdef {name}\n#pragma OPENCL EXTENSION {name} : enable\n#endif"
    for name in ("cl_khr_fp64", "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics")
)
_KEYWORDS = """
    global local constant private generic kernel read_only write_only read_write pipe uniform vec_step complex imaginary
    half quad uchar ushort uint ulong ulonglong size_t ptrdiff_t intptr_t uintptr_t sampler_t event_t queue_t ndrange_t
    clk_event_t reserve_id_t image1d_t image1d_array_t image1d_buffer_t image2d_t image2d_array_t image2d_depth_t
    image2d_array_depth_t image3d_t addrspace_cast min max clz popcount pown barrier mem_fence get_local_id get_group_id
    get_num_groups
""".split()
_TYPE_NAMES = [
    f"{prefix}{name}{lanes}"
    for name in (*_NUMBERS.values(), "half", "bool")
    for prefix, lanes in (("as_", ""), *(("", lanes) for lanes in (2, 3, 4, 8, 16)))
]


def _substitutions(scalar: t.Scalar) -> dict[str, str]:
    return {
        "scalar": scalar.name,
        "T": _NUMBERS[scalar],
        "U": _NUMBERS[scalar.unsigned],
        "bits": str(scalar.bits),
        "is_signed": str(int(scalar.is_signed)),
        # The 64-bit atomics come from extensions, which have older names.
        "atomic": "atom" if scalar.bits == 64 else "atomic",
    }


OPENCL = Dialect(
    name="OpenCL",
    preambles={32: (_EXTENSIONS,)},
    file_scope="{code}",
    entry_scope="{code}",
    entry_qualifiers="__kernel __attribute__((reqd_work_group_size{block})) void",
    # OpenCL's option assumes that nothing is infinite. `lower/opencl/maths.py` chooses faster functions instead.
    fast_math_option="",
    keywords=frozenset((*_KEYWORDS, *_TYPE_NAMES)),
    types={**_NUMBERS, t.boolean: "bool", t.f16: "ushort", t.bf16: "ushort", t.f8e4m3: "uchar", t.f8e5m2: "uchar"},
    integer_suffixes={t.i32: "", t.u32: "u", t.i64: "l", t.u64: "ul"},
    half_literal="({type}){bits}",
    address_spaces=_SPACES,
    restrict="restrict",
    no_unroll="#pragma unroll 1",
    coordinates={
        "thread_idx": "get_local_id({number})",
        "block_idx": "get_group_id({number})",
        "grid_dim": "get_num_groups({number})",
        "sub_group_lane": "get_sub_group_local_id()",
    },
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
    fences={
        "block": "mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
        "device": "lw_device_fence()",
        "system": "lw_device_fence()",
    },
    functions={
        **{name: name for name in ("min", "max", "clz")},
        **{name: f"lw_{name}" for name in ("unlikely", "fail", "has_failed", "print")},
        **{name: f"lw_{name}" for name in ("sync_warp", "warp_any", "warp_ballot")},
        **{name: f"lw_{name}" for name in ("f16_to_f32", "f32_to_f16", "f64_to_f16", "bf16_to_f32", "f32_to_bf16")},
        **{f"atomic_{name}": "lw_{name}_{space}_{scalar}" for name in _ATOMICS},
        **dict.fromkeys(("reduce", "butterfly"), "lw_reduce_{operator}_{scalar}"),
        **dict.fromkeys(("broadcast", "inclusive_scan"), "lw_{name}_{scalar}"),
        "popc": "popcount",
        "powi": "pown",
        "scalbn": "ldexp",
        "bits_as": "as_{type}",
        # C promotes a narrower value to an `int`, and `as_` takes only one of the same size.
        "bits_as_8": "({type})",
        "bits_as_16": "({type})",
        **dict.fromkeys(("ilogb", "fmod", "exp_64", "tgamma"), "lw_{name}_{scalar}"),
        "truncate": "lw_truncate_{source}_to_{scalar}",
    },
    maths_function={32: "{name}", 64: "{name}"},
    helper_function="lw_{name}_{scalar}",
    helper_files=("arithmetic.cl", "memory.cl", "sub_groups.cl"),
    is_c=True,
    generics={
        "scalar": [_substitutions(scalar) for scalar in _NUMBERS],
        "half": [{"half": scalar.name} for scalar in (t.f16, t.bf16)],
        "source": [{"source": scalar.name, "F": _NUMBERS[scalar]} for scalar in (t.f32, t.f64)],
        "space": [{"space": space, "qualifier": _SPACES[space].strip()} for space in ("global", "shared")],
    },
    entry_prefix="lanewise_",
    warp_qualifiers="__attribute__((intel_reqd_sub_group_size(32)))",
    aligned="__attribute__((aligned({bytes})))",
)
