"""`mma.sync` and `ldmatrix` for the stand-in.

Which lane holds what comes from the `tensor-layouts` package, so that a mistake in our own layouts cannot hide here.
"""

import re

_MMA = re.compile(r"mma\.sync\.aligned\.m\d+n\d+k\d+\.row\.col\.(\w+)\.(\w+)\.\w+\.\w+")
_LDMATRIX = re.compile(r"ldmatrix\.sync\.aligned\.m8n8\.x(\d)(\.trans)?\.shared\.b16")
_BITS = {"f16": 16, "bf16": 16, "s8": 8}


def instructions_for(source):
    """The C++ that defines each of these instructions that `source` has, under the name that build.py calls."""
    if not (found := {match[0]: match for pattern in (_MMA, _LDMATRIX) for match in pattern.finditer(source)}):
        return ""
    from tensor_layouts import atoms_nv

    atoms = {atom.ptx: atom for atom in reversed(vars(atoms_nv).values()) if hasattr(atom, "ptx")}
    definitions = [(_mma if match.re is _MMA else _ldmatrix)(match, atoms) for match in found.values()]
    return '#include "matrices.hpp"\nnamespace harness {\n' + "\n".join(definitions) + "\n}\n"


def _table(name, layout, values, unit=1):
    """For each lane in turn, where each of its values lies."""
    offsets = (layout(lane, value * unit) // unit for lane in range(32) for value in range(values))
    return f"static const short {name}[] = {{{', '.join(map(str, offsets))}}};"


def _function(ptx, params, *lines):
    return f"inline void {ptx.replace('.', '_')}({', '.join(params)}) {{\n" + "\n".join(lines) + "\n}"


def _mma(match, atoms):
    atom, total, bits = atoms[match[0]], {"f32": "float", "s32": "int"}[match[1]], _BITS[match[2]]
    m, n, k = atom.shape_mnk
    counts = {"a": m * k // 32, "b": n * k // 32, "c": m * n // 32}
    a, b = ([f"{side}{at}" for at in range(counts[side] * bits // 32)] for side in "ab")
    c, d = ([f"{side}{at}" for at in range(counts["c"])] for side in "cd")
    return _function(
        match[0],
        [*(f"{total}& {it}" for it in d), *(f"unsigned {it}" for it in a + b), *(f"{total} {it}" for it in c)],
        *(_table(f"{side}_at", getattr(atom, f"{side}_layout"), count) for side, count in counts.items()),
        f"const unsigned a[] = {{{', '.join(a)}}}, b[] = {{{', '.join(b)}}}; {total} c[] = {{{', '.join(c)}}};",
        f"multiply<{m}, {n}, {k}, {bits}>(a, a_at, b, b_at, c, c_at, {match[2]}_value);",
        *(f"{it} = c[{at}];" for at, it in enumerate(d)),
    )


def _ldmatrix(match, atoms):
    count = int(match[1])
    atom = atoms[f"ldmatrix.sync.aligned.x{count}{match[2] or ''}.m8n8.shared.b16"]
    return _function(
        match[0],
        [*(f"unsigned& r{at}" for at in range(count)), "unsigned address"],
        _table("sources", atom.src_layout_bits, 8, unit=16),
        _table("targets", atom.dst_layout_bits, 2 * count, unit=16),
        f"unsigned r[{count}]; load_blocks<{count}>(address, sources, r, targets);",
        *(f"r{at} = r[{at}];" for at in range(count)),
    )
