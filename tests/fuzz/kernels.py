"""Random kernels, as source text. Each ends, is free of races, and has one right result on every target."""

from dataclasses import replace
from itertools import count

from fuzz.expressions import BLOCK, HALF, LANE, LOCAL_ROWS, TILE, TYPES, VARIABLES, WARP, Expressions, Where

GRID = (2, 2, 1)
_HEAD = """\
import lanewise as lw
from lanewise import Array, Out, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64

n = lw.size("n")
WARP_SIZE, PLAIN = {warp_size}, {plain}
FULL = 2**WARP_SIZE - 1


@lw.kernel(block={block}, grid={grid}, requires=[n >= 1])
def kernel(x: Array[i32, n], y: Array[i32, 3, n], k: i64, out: Out[i64, 8, {total}], sums: Out[i32, 4]) -> None:
    t = (lw.thread_idx.z * lw.block_dim.y + lw.thread_idx.y) * lw.block_dim.x + lw.thread_idx.x
    g = (lw.block_idx.y * lw.grid_dim.x + lw.block_idx.x) * {threads} + t
    u, w, q, a, b, c = k, k + 1, i32(3), g, x[g % n], u32(t)
    mine, ours = lw.local(i32, 4), lw.local(i64, 2, 3)
"""
_MAX_DEPTH = 4


def random_kernel(seed):
    """The source of a module, and whether the checker has reason to refuse it."""
    writer = _Statements(seed, plain=seed % 5 == 0)
    return writer.module(), writer.took_a_risk or writer.may_fail


def _indented(lines):
    return [f"    {line}" for line in lines]


class _Statements(Expressions):
    def module(self):
        self.names = count()
        self.budget = self.pick((6, 12, 20))
        body = [] if self.plain else ["warp = lw.warp()", f"pool = lw.shared(i64, {self.threads})"]
        where = Where()
        while self.budget > 0:
            # Once some threads may have returned, control stays as narrow as their condition.
            where = replace(where, level=self.lower(where)) if self.chance(0.15) else where
            body += self.statement(replace(where, exit=where.level if self.chance(0.4) else None))
        body += [f"out[{row}, g] += i64({name})" for row, name in enumerate(VARIABLES, 2)]
        head = _HEAD.format(**vars(self), grid=GRID, total=4 * self.threads)
        return head + "\n".join(_indented(body)) + "\n"

    def fresh(self, stem):
        return f"{stem}{next(self.names)}"

    def suite(self, where):
        lines = [line for _ in range(self.pick((1, 2, 2, 3))) for line in self.statement(where)]
        return _indented(lines)

    def statement(self, where):
        self.budget -= 1
        kinds = [self.assignment] * 4 + [self.trace] * 2 + [self.memory, self.local_array, self.leave, self.leave]
        if where.depth < _MAX_DEPTH and self.budget > 0:
            kinds += [self.branch] * 4 + [self.counted_loop] * 2 + [self.while_loop] * 2 + [self.helper]
            kinds += [] if self.plain else [self.split, self.exchange, self.masked] * 2 + [self.partial_sum]
        return self.pick(kinds)(where) or self.assignment(where)

    def target(self, where):
        reached = BLOCK if self.risk() else where.level
        name = self.pick([name for name, (_, level) in VARIABLES.items() if level <= reached])
        return name, *VARIABLES[name]

    def assignment(self, where):
        name, kind, level = self.target(where)
        if self.chance(0.1):
            return [f"a, b = {self.value(where, LANE, 'i64', 1)} + i64(b), i32(a)"]
        return [f"{name} {self.pick(('=', '=', '+=', '^='))} {self.value(where, level, kind)}"]

    def trace(self, where):
        return [f"out[0, g] = out[0, g] * 31 + {self.value(where, LANE, 'i64')}"]

    def memory(self, where):
        index, value = self.value(where, self.lower(where), "i64", 1), self.value(where, LANE, "i32", 1)
        if self.failing():
            return [f"assert {index} % 97 != 96"]
        forms = [f"mine[{index} % 4] = {value}", f"b += mine[{index} % 4]", f"out[1, g] = {index}"]
        return [self.pick([*forms, f"lw.atomic_add(sums, {index} % 4, {value})"])]

    def local_array(self, where):
        """Row 0 of `ours` is the same throughout the block, and row 1 throughout a warp."""
        rows = [(row, level) for row, level in LOCAL_ROWS.items() if level <= where.level or self.risk()]
        if not rows:
            return None
        row, level = self.pick(rows)
        value, index = self.value(where, level, "i64", 1), self.pick(("1", f"{self.value(where, level, 'i64', 0)} % 3"))
        if self.chance(0.6):
            return [f"ours[{row}, {index}] {self.pick(('=', '+='))} {value}"]
        j, covered = self.fresh("j"), 2 if self.risk() else 3
        return [f"ours[{row}, {index}] = a", f"for {j} in range({covered}):", f"    ours[{row}, {j}] = {j} + k"]

    def masked(self, where):
        """A branch, and in it a call with the raw mask of the lanes that take it."""
        mask, taken, value = self.fresh("mask"), self.fresh("taken"), self.value(where.under(LANE), LANE, "i32", 1)
        whole = self.threads % self.warp_size == 0 and (where.level >= WARP or self.risk())
        parent = "u64(FULL)" if whole else "lw.unsafe.warp_active_mask()"
        lines = [
            f"{taken} = bool({self.condition(where, LANE, 1)})",
            f"{mask} = lw.unsafe.warp_ballot({parent}, {taken})",
        ]
        bits = self.pick((0xFFFF, 0x0F0F0F0F, 0x80000001, 0xFF0))
        pairs = [(taken, mask), (f"not {taken}", f"{parent} ^ {mask}" if whole else parent)]
        pairs += [(f"{mask} >> u64(lw.lane_idx) & 1", mask), (taken, f"{mask} & (u64(0xFF) << u64(lw.lane_idx & 56))")]
        pairs += [(f"{taken} and {bits} >> lw.lane_idx & 1", f"{mask} & {bits}")]
        pairs += [(f"{bits} >> lw.lane_idx & 1", bits), ("k != 5", "u64(3) << u64(lw.lane_idx & 62)")] * whole
        test, given = self.pick(pairs)
        given = self.pick(pairs)[1] if self.risk() else given
        calls = [f"warp_reduce_{name}({given}, {value})" for name in ("add", "max", "xor")]
        calls += [f"warp_{name}({given}, b % 3 == 0)" for name in ("any", "all", "ballot", "match_any")]
        calls += [f"warp_shfl_xor({given}, b, {self.pick((1, 4, 16))})"] * 4 * self.risk()
        return [*lines, f"if {test}:", f"    a += i64(lw.unsafe.{self.pick(calls)})"]

    def partial_sum(self, where):
        """Shuffles that read absent lanes, whose values are then dropped."""
        here, step, other = self.fresh("here"), self.fresh("step"), self.fresh("other")
        guards = [f"{here}_lanes.has(lw.lane_idx + {step})"] + ["True", f"lw.lane_idx + {step} < 20"] * self.risk()
        body = [f"{other} = {here}.shuffle_down(b, {step})", f"if {self.pick(guards)}:", f"    b += {other}"]
        lines = [f"{here} = lw.active_lanes()", f"{here}_lanes = {here}.ballot(True)"]
        return [*lines, f"for {step} in {self.pick(('(4, 2, 1)', 'range(1, 4)'))}:", *_indented(body)]

    def leave(self, where):
        result = f"return {self.value(where.under(LANE), LANE, 'i64', 1)}" if where.in_helper else "return"
        exits = [(result, where.exit), ("break", where.loop), ("continue", where.loop)]
        exits = [(text, level) for text, level in exits if level is not None and (level == where.level or self.risk())]
        if not exits:
            return None
        text, level = self.pick(exits)
        noted = ["    out[1, g] += u + w + a + i64(b) + i64(q) + i64(c)"] * (text == "return")
        return [f"if {self.condition(where, level)}:", *noted, f"    {text}"]

    def branch(self, where):
        level = self.lower(where)
        lines = [f"if {self.condition(where, level)}:", *self.suite(where.under(level))]
        return [*lines, "else:", *self.suite(where.under(level))] if self.chance(0.5) else lines

    def within_loop(self, where, level, counter):
        counters = (*where.counters, (counter, level if level != HALF else LANE))
        return where.under(level, loop=level, counters=counters)

    def counted_loop(self, where):
        level, index = self.lower(where), self.fresh("j")
        bound = self.value(where, level, "i64", 1)
        ranges = [f"range({bound} % 5)", f"range({bound} % 7, 7, 2)", f"range({bound} % 4, -1, -1)", "range(3)"]
        ranges += [f"range(1, 6, {bound} % 3 + 2)", "(1, 4)"]
        ranges += [f"range(t, min(n, {3 * self.threads}), {self.threads})"] * 2 * (level == LANE)
        return [f"for {index} in {self.pick(ranges)}:", *self.suite(self.within_loop(where, level, index))]

    def while_loop(self, where):
        level, turns = self.lower(where), self.fresh("turns")
        inner = self.within_loop(where, level, turns)
        test = f"{turns} < {self.pick((2, 3, 4))} and {self.condition(inner, level)}"
        head = [f"while {test}:"] if self.chance(0.6) else ["while True:", f"    if not ({test}):", "        break"]
        return [f"{turns} = 0", *head, f"    {turns} += 1", *self.suite(inner)]

    def function(self, where, level, half=None):
        """A nested `def` with copies of the variables. Its name, and its lines."""
        name, parameters = self.fresh("helper"), [*filter(None, [half]), *(f"{each}={each}" for each in VARIABLES)]
        inner = where.under(level, loop=None, exit=level, in_helper=True, half=half or where.half)
        own = [] if self.plain or inner.half else ["    warp = lw.warp()"]
        result = f"    return {self.value(inner, LANE, 'i64', 1)}"
        return name, [f"def {name}({', '.join(parameters)}):", *own, *self.suite(inner), result]

    def helper(self, where):
        name, lines = self.function(where, self.lower(where))
        return [*lines, f"a += {name}()"]

    def split(self, where):
        group, level = (where.half, HALF) if where.half else ("warp", WARP)
        if self.threads % self.warp_size or not (where.level >= level or self.risk()):
            return None
        condition, halves = self.condition(where, LANE), (self.fresh("yes"), self.fresh("no"))
        if self.chance(0.25):
            (then, first), (otherwise, second) = (self.function(where, HALF, half) for half in halves)
            return [*first, *second, f"a += lw.with_diverged({group}, {condition}, {then}, {otherwise})"]
        sides = [self.suite(where.under(HALF, half=half, loop=None, exit=None)) for half in halves]
        body = [f"if {halves[0]}:", *sides[0], self.pick(("else:", f"if {halves[1]}:")), *sides[1]]
        if where.half or self.chance(0.3):
            return [f"with {group}.diverged({condition}) as ({', '.join(halves)}):", *_indented(body)]
        how = self.pick((f"diverge({condition})", "diverge_even_odd()", "diverge_halves()"))
        return [f"{', '.join(halves)} = warp.{how}", *body, f"warp = lw.merge({', '.join(halves)})"]

    def exchange(self, where):
        """Through shared memory, with a barrier or a sync on either side of the load."""
        name, kind, level = self.target(where)
        value = self.value(where, LANE, "i64", 1)
        if where.level == BLOCK or self.risk():
            if self.chance(0.3):
                vote = f"lw.sync_threads_{self.pick(('count', 'and', 'or'))}({self.condition(where, LANE)})"
                return [f"{name} += {kind}({vote})"]
            if self.threads % self.warp_size == 0 and not where.half and self.chance(0.3):
                wait, index = "lw.sync_threads()", "t" if self.risk() else "lw.lane_idx"
                vote = self.pick(("reduce_max(pool[{}])", "ballot(pool[{}] % 2 == 0).count()")).format(index)
                return [wait, f"pool[t] = {value}", wait, f"u += i64(warp.{vote})", wait]
            wait, source = "lw.sync_threads()", f"{self.value(where, level, self.pick(TYPES), 0)} % {self.threads}"
            return [wait, f"pool[t] = {value}", wait, f"{name} += {kind}(pool[{source}])", wait]
        group, width = ("warp", self.warp_size) if where.level == WARP else (f"warp.tile({self.tile})", self.tile)
        if where.level < TILE or where.half or self.threads % width:
            return None
        own = self.fresh("own")
        lines = [f"{own} = lw.shared(i64, {self.threads})", f"{own}[t] = {value}", f"{group}.sync()"]
        return [*lines, f"a += {own}[t ^ {self.random.randrange(width)}]", f"{group}.sync()"]
