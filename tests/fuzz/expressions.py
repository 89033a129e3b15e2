"""Random integer expressions of a wanted type, which are the same in all threads of a wanted group.

The generator keeps its own cautious account of uniformity, so that most kernels are accepted. A reckless one now and
then ignores that account: then either the checker refuses the kernel, or it was sound after all.
"""

import math
import random
from dataclasses import dataclass, replace
from enum import IntEnum


class Level(IntEnum):
    """The group over which a value, or the flow of control, is the same."""

    LANE = 0
    HALF = 1
    TILE = 2
    WARP = 3
    BLOCK = 4


LANE, HALF, TILE, WARP, BLOCK = Level
TYPES = ("i32", "i64", "i64", "u32", "u64")
VARIABLES = {
    "u": ("i64", BLOCK),
    "w": ("i64", WARP),
    "q": ("i32", TILE),
    "a": ("i64", LANE),
    "b": ("i32", LANE),
    "c": ("u32", LANE),
}
LOCAL_ROWS = {0: BLOCK, 1: WARP}
BLOCKS = [(32, 1, 1), (64, 1, 1), (64, 1, 1), (128, 1, 1), (96, 1, 1), (16, 4, 1), (8, 4, 4), (32, 3, 1), (64, 2, 1)]
BLOCKS += [(48, 4, 1), (24, 8, 1), (48, 1, 1), (180, 1, 1), (8, 1, 1), (1, 1, 1), (20, 5, 1), (5, 3, 3), (1, 64, 1)]
_NEARLY_UNIFORM = """t // 16; t // 32; t // 48; (t + 1) // 32; (t + 32) // 64; i64(t < 48); i64(t <= 32); i64(t > 31)
    t & -32; t | 31; t >> 4; t >> 5; (t ^ 5) >> 5; t % 64 // 32; t % 48 // 32; t - lw.lane_idx; t - t % 16; t * 2 // 32
    t * 2 // 64; g // 32; g // 64; i64(g < n); (g + n) // 32; (g + k * 32) // 32; (63 - t) // 32; (64 - t) // 32
    lw.thread_idx.y; lw.thread_idx.z; lw.thread_idx.y // 2; lw.thread_idx.x // 32; lw.global_idx.x // 32
    lw.warp_idx; lw.lane_idx // 32; i64(i32(t * 67108864) >= 0); i64(u32(t - 16) // 32); min(t // 32, lw.lane_idx)"""
_NEARLY_UNIFORM = [text.strip() for text in _NEARLY_UNIFORM.replace("\n", ";").split(";")]


@dataclass(frozen=True)
class Where:
    """A place in a kernel."""

    level: Level = BLOCK
    depth: int = 0
    half: str | None = None
    """The handle of the half that runs here, while the warp is split."""
    loop: Level | None = None
    """The control under which `break` and `continue` may stand, as `exit` is for `return`."""
    exit: Level | None = BLOCK
    in_helper: bool = False
    counters: tuple[tuple[str, Level], ...] = ()

    def under(self, level, **changes):
        return replace(self, **{"level": level, "depth": self.depth + 1, **changes})


class Expressions:
    def __init__(self, seed, *, plain):
        """A `plain` kernel has nothing that threads do together, so Python itself can run it."""
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.plain = plain
        self.block = self.pick(BLOCKS[-5:-1] if plain else BLOCKS)
        self.threads = math.prod(self.block)
        self.warp_size = 64 if self.chance(0.3) and self.threads % 64 != 32 else 32
        self.tile = self.pick((2, 4, 8, 16))
        self.recklessness = self.pick((0, 0, 0.05, 0.15, 0.3))
        self.may_fail = not plain and self.chance(0.12)
        self.took_a_risk = False

    def chance(self, probability):
        return self.random.random() < probability

    def risk(self):
        taken = self.chance(self.recklessness)
        self.took_a_risk |= taken
        return taken

    def lower(self, where):
        """A level for a condition here: often that of the control already, else a narrower one."""
        narrower = [level for level in Level if level < where.level and level != HALF]
        return self.pick(narrower) if narrower and self.chance(0.55) else where.level

    def literal(self, kind):
        small = self.pick((0, 1, 2, 3, 5, 7, 16, 31, 32, 33, 100))
        if self.chance(0.1):
            return str(self.pick((2**30, 2**31 - 1) if kind.endswith("32") else (2**31, 2**32 + 1, 2**62)))
        return f"(-{small})" if kind.startswith("i") and self.chance(0.15) else str(small)

    def value(self, where, level, kind, size=2):
        if size <= 0 or self.chance(0.2):
            return _as(kind, *self.atom(where, level))
        if self.chance(0.3) and (found := self.collective(where, level, size - 1)):
            return f"{kind}({found})"

        def part(kind=kind, where=where):
            return self.value(where, level, kind, size - 1)

        right = self.literal(kind) if self.chance(0.5) else part()
        match self.random.randrange(13):
            case 0 | 1 | 2 | 3:
                return f"({part()} {self.pick('++--**&|^')} {right})"
            case 4:
                return f"({part()} {self.pick(('//', '%'))} {self.pick((2, 3, 4, 7, 32, 48))})"
            case 5:
                return f"({part()} {self.pick(('//', '%'))} {part() if self.failing() else f'({part()} | 1)'})"
            case 6:
                return f"({part()} {self.pick(('<<', '>>'))} {self.pick(('1', '5', '31', f'({part()} % 70)'))})"
            case 7:
                return f"{self.pick(('min', 'max'))}({part()}, {part()})"
            case 8:
                inner = where.under(_meet(where.level, level))
                return f"({part(where=inner)} if {self.condition(where, level, size - 1)} else {part(where=inner)})"
            case 9:
                return f"{kind}({self.pick(('i8', 'u8', 'i16', 'u16', *TYPES))}({part(self.pick(TYPES))}))"
            case 10:
                return f"{kind}({self.pick(('f32', 'f64'))}({part()} % 64) * 0.75 + 0.5)"
            case 11:
                return f"({self.pick('-~')}{part()})"
        index = part("i64")
        if self.failing():
            return _as(kind, f"x[{index} % 400]", "i32")
        return _as(kind, self.pick((f"x[{index} % n]", f"y[{index} % 3, {part('i64')} % n]")), "i32")

    def failing(self):
        return self.may_fail and self.chance(0.3)

    def atom(self, where, level):
        if level > LANE and self.risk():
            return self.pick([*((f"({text})", "i64") for text in _NEARLY_UNIFORM), *self.variables(where, LANE)])
        level = WARP if level == HALF else level
        if self.chance(0.5):
            return self.pick(self.variables(where, level))
        offset = self.pick(("g", "g + 1", "g * 2", "t + u % 5", "n - 1 - g", "g - 3", "lw.thread_idx.x"))
        atoms = {
            BLOCK: ["k", "n", "lw.block_idx.x", "lw.block_idx.y", "i64(x[0])", f"i64({self.literal('i64')})"],
            WARP: ["lw.warp_idx", "(t // lw.warp_size)", "i64(t < 64)"],
            TILE: [f"(t // {self.tile})", f"(lw.lane_idx // {self.tile})"],
            LANE: ["t", "g", "lw.lane_idx", "lw.thread_idx.y", f"(i64(x[{offset}]) if 0 <= {offset} < n else k)"],
        }
        source = level if self.chance(0.7) else self.pick([each for each in atoms if each >= level])
        return self.pick(atoms[source]), "i64"

    def variables(self, where, level):
        found = [(name, kind) for name, (kind, own) in VARIABLES.items() if own >= level]
        column = self.pick(("0", "1", "2", "k % 3"))
        found += [(f"ours[{row}, {column}]", "i64") for row, own in LOCAL_ROWS.items() if own >= level]
        return found + [(f"i64({name})", "i64") for name, own in where.counters if own >= level]

    def condition(self, where, level, size=2):
        if size > 0 and self.chance(0.2):
            later = self.condition(where.under(_meet(where.level, level)), level, size - 1)
            return f"({self.condition(where, level, size - 1)} {self.pick(('and', 'or', 'and not'))} {later})"
        if size > 0 and self.chance(0.15) and (group := self.group(where, level)):
            return f"{group[0]}.{self.pick(('any', 'all'))}({self.condition(where, LANE, size - 1)})"
        kind = self.pick(TYPES)
        left = self.value(where, level, kind, size - 1)
        if self.chance(0.6):
            return f"{left} % {self.pick((2, 3, 5))} {self.pick(('==', '!=', '>'))} {self.pick((0, 1))}"
        right = self.literal(kind) if self.chance(0.5) else self.value(where, level, kind, 0)
        return f"{left} {self.pick(('<', '<=', '>', '>=', '!='))} {right}"

    def group(self, where, level):
        """A group whose members are all here, and over which its results are uniform enough. It may be None."""
        reached = BLOCK if self.risk() else where.level
        groups = [("lw.active_lanes()", LANE), ("lw.block()", BLOCK)]
        if where.half:
            groups += [(where.half, HALF)] * 4
        else:
            groups += [("warp", WARP)] * 2 * (self.threads % self.warp_size == 0)
            groups += [(f"warp.tile({self.tile})", TILE)] * (self.threads % self.tile == 0)
        usable = [group for group in groups if level <= group[1] <= reached]
        return self.pick(usable) if usable and not self.plain else None

    def collective(self, where, level, size):
        if (found := self.group(where, level)) is None:
            return None
        (group, own), kind = found, self.pick(TYPES)
        v, p = self.value(where, LANE, kind, size), self.condition(where, LANE, 0)
        # Composing affine maps is associative, but not commutative.
        compose = f"lambda l, r: (l[0] * r[0], l[1] * r[0] + r[1]), ({v} | 1, {kind}(t))"
        uniform = [f"reduce_{self.pick(('sum', 'sum', 'min', 'max', 'and', 'or', 'xor'))}({v})"] * 3
        uniform += [f"reduce_sum(f32({v} % 50))", f"reduce({compose})[1]", f"broadcast({v}, {self.pick(('0', 'n'))})"]
        varying = [f"inclusive_sum({v})", f"exclusive_sum({v})", f"inclusive_scan({compose})[1]", "rank"]
        if own != BLOCK:
            uniform += [f"ballot({p}).{self.pick(('bits', 'count()', 'first()'))}", f"match_all({v} % 2)"]
            varying += [f"sort({v})", f"match_any({v} % 3).bits", f"ballot({p}).count_below()", "size"]
            varying += [f"shuffle({v}, {group}.match_any(b % 3).first())"]
        if own in (TILE, WARP) or (own != BLOCK and self.risk()):
            lane = self.pick(("1", "2", "4", "16", "t % 5", self.value(where, LANE, "i32", 0)))
            uniform += [f"shuffle({v}, {self.pick(('3', 'k'))})"]
            varying += [f"shuffle{way}({v}, {lane})" for way in ("", "_xor", "_up", "_down")]
        return f"{group}.{self.pick(uniform if level > LANE and not self.risk() else uniform + varying)}"


def _meet(a, b):
    return LANE if {a, b} == {HALF, TILE} else min(a, b)


def _as(kind, text, own):
    return text if own == kind else f"{kind}({text})"
