"""Seeded kernels that are mostly index arithmetic, guards, loops and barriers, for the prover.

Each access to written memory is a line of its own that matches `ACCESS`. No other line depends on it, so any of them
can be taken out, and the rest happen as before. Indices, conditions and stored values may use the integer argument `q`
and the local array `own`. Some kernels leave part of their shared memory unwritten.
"""

import random
import re

ACCESS = re.compile(r"^ {8,}.*(?<![\w.])(s|x|y|grid|flat)(\[(?!first)|, )")
_BLOCKS = [(32,), (64,), (64,), (96,), (8,), (8, 4), (16, 4), (4, 4, 2)]
_REQUIRES = ["n % 2 == 0", "n % 32 == 0", "n >= m", "m >= 2", "n <= 64", "m == 4"]
_HEAD = """\
import lanewise as lw
from lanewise import Array, Mut, i8, i32, i64, u32

n, m = lw.sizes("n m")


@lw.kernel({settings})
def kernel(
    x: Mut[i64, n], y: Mut[i64, n], grid: Mut[i64, n, m], flat: Mut[i64, n * m], seen: Mut[i64, 1],
    data: Array[i64, 16], q: i32,
) -> None:
    s = lw.shared(i64, {room})
    t = lw.thread_idx.x + (lw.thread_idx.y + lw.thread_idx.z * lw.block_dim.y) * lw.block_dim.x
    b = lw.block_idx.x + lw.block_idx.y * lw.grid_dim.x
    g = b * {threads} + t
    own = lw.local(i64, 3)
    own[0], own[1], own[2] = m, t, b
    own = lw.local(i64, 4)
    for first in range(t, {filled}, {threads}):
        s[first] = 0
    lw.sync_threads()
"""


def random_kernel(seed):
    return _Writer(random.Random(seed)).program()


class _Writer:
    def __init__(self, chance):
        self.chance, self.pick = chance, chance.choice
        self.block = self.pick(_BLOCKS)
        self.threads = self.block[0] * (self.block[1:] or (1,))[0] * (self.block[2:] or (1,))[0]
        self.room = self.pick([self.threads, self.threads, 2 * self.threads, self.threads + 2])
        self.arrays = chance.sample(["s", "s", "s", "x", "x", "y", "grid", "flat"], self.pick([1, 1, 2]))
        self.lines, self.names = [], 0
        self.uniform, self.varying = ["n", "m"], ["t", "t", "g", "g", "lw.thread_idx.x", "lw.global_idx.x"]
        self.habit = self.pick(["t", "g"])
        self.filled = self.pick([0, self.room // 2, self.room - 1]) if self.often(0.15) else self.room
        self.uses_argument, self.uses_local = self.often(0.3), self.often(0.35)
        self.uniform += ["i64(q)"] * self.uses_argument

    def program(self):
        launch = self.pick(["grid=1", "grid=1", "grid=2", "threads=n", "threads=n", "grid=m", "threads=(n, m)"])
        settings = [f"block={self.block}", launch]
        if self.often(0.25):
            settings.append(f"requires=[{self.pick(_REQUIRES)}]")
        if {"x", "y"} <= set(self.arrays):
            settings.append('may_alias=[("x", "y")]')
        self.statements(1, self.chance.randint(2, 6), together=True, in_loop=False)
        head = _HEAD.format(settings=", ".join(settings), room=self.room, filled=self.filled, threads=self.threads)
        return head + "\n".join(self.lines) + "\n"

    def often(self, share):
        return self.chance.random() < share

    def add(self, depth, text):
        self.lines.append("    " * depth + text)

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def number(self):
        return self.pick([1, 1, 2, 2, 3, 4, 5, 8, 16, 31, 32, self.threads - 1, self.threads])

    def term(self, uniform, depth=2):
        if depth == 0 or self.often(0.3):
            if self.often(0.04):
                return "i64(q)" if uniform else self.pick(["i64(q)", "data[t % 16]"])
            if self.uses_local and not uniform and self.often(0.05):
                return self.local_element()
            if self.often(0.04):
                return "own[0]" if uniform else self.kept()
            if uniform:
                return self.pick([*self.uniform, *self.uniform[2:], f"i64({self.number()})"])
            return self.pick([*self.varying, *self.varying[6:], *self.uniform[2:], "b"])
        a, b, c = self.term(uniform, depth - 1), self.term(uniform or self.often(0.7), depth - 1), self.number()
        common = [f"{a} + {b}", f"{a} - {b}", f"{a} + {c}", f"{a} - {c}", f"{c} - {a}", f"{a} * {c}", f"{a} // {c}"]
        common += [f"{a} % {c}", f"{a} * {c} + {b}", f"min({a}, {b})", f"max({a}, {b})"]
        rare = [f"{a} ^ {c}", f"{a} & {c}", f"{a} | {c}", f"{a} >> {c % 4}", f"{a} << {c % 4}", f"abs({a})", f"~{a}"]
        rare += [f"{a} * m + {b}", f"{a} // max(m, 1)", f"{a} % max(m, 1)", f"{a} % -{c}", f"{a} // -{c}", f"{a} & {b}"]
        rare += [f"i64(u32({a}))", f"i64(i8({a}))", f"i64(i32({a}) * {1 << 26})", f"{a} * {1 << 62}", f"1 << ({b} & 3)"]
        rare += [f"{a} if {self.condition(uniform, 0)} else {b}"]
        return f"({self.pick(rare if self.often(0.25) else common)})"

    def local_element(self):
        return f"own[{self.pick([0, 0, 1, f'{self.term(self.often(0.7), 0)} & 3'])}]"

    def kept(self):
        """An element of the local array. The first is the same throughout a block."""
        return f"own[{self.pick(['0', '1', '2', 'm % 3', 't % 3'])}]"

    def condition(self, uniform, depth=1):
        if depth and self.often(0.3):
            a, b = self.condition(uniform, 0), self.condition(uniform, 0)
            return self.pick([f"({a} and {b})", f"({a} or {b})", f"not ({a} and {b})"])
        if self.often(0.25):
            return f"{self.term(uniform, depth)} % {self.pick([2, 2, 3, 4])} == {self.pick([0, 1])}"
        limit = self.pick([self.number(), self.term(True, depth), "n"])
        return f"{self.term(uniform, depth)} {self.pick(['<', '<', '<=', '>', '>=', '==', '!='])} {limit}"

    def index(self):
        own = self.habit
        near = [own, own, own, f"{own} + {self.term(True, 0)}", f"{own} ^ 1", f"{self.threads - 1} - t", f"2 * {own}"]
        return self.pick(near) if self.often(0.5) else self.term(False)

    def access(self, depth):
        array = self.pick(self.arrays)
        lengths = {"s": [self.room], "grid": ["n", "m"], "flat": ["n * m"]}.get(array, ["n"])
        indices, guards = [], []
        for length in lengths:
            self.add(depth, f"{(index := self.name())} = {self.index()}")
            slips = [f"{index} < {length}", f"0 <= {index} <= {length}", f"{index} >= 0", "True"]
            guards.append(self.pick(slips) if self.often(0.3) else f"0 <= {index} < {length}")
            indices.append(index)
        if array == "flat" and self.often(0.7):
            self.add(depth, f"{(column := self.name())} = {self.term(False, 1)}")
            guards = [f"0 <= {indices[0]} < n", f"0 <= {column} {self.pick(['<', '<', '<='])} m"]
            indices = [f"{indices[0]} * m + {column}"]
        self.add(depth, f"if {' and '.join(guards)}:")
        place, mark = ", ".join(indices), f"g * 1000 + {len(self.lines)}"
        forms = [f"{array}[{place}] = {mark}", f"lw.atomic_add(seen, 0, {array}[{place}])"] * 4
        forms += [f"{array}[{place}] = {self.kept()}"] * 2
        forms += [f"{array}[{place}] = 7", f"lw.atomic_max({array}, ({place}), {mark})"]
        forms += [f"{array}[{place}] = {self.local_element()}" for _ in range(8 * self.uses_local)]
        self.add(depth + 1, self.pick(forms))

    def statements(self, depth, count, *, together, in_loop):
        """`together` is whether the whole block gets here, so that a barrier may stand here."""
        known = len(self.uniform), len(self.varying)
        self.add(depth, "pass")
        for _ in range(count):
            kinds = ["access"] * 5 + ["let", "keep"] + ["sync"] * 3 * together
            kinds += ["if", "for", "for", "while"] * (depth < 3)
            kinds += ["local"] * 5 * self.uses_local
            kind = self.pick(kinds + ["jump"] * (2 if in_loop else self.often(0.3)))
            uniform = together and self.often(0.7)
            if kind == "access":
                self.access(depth)
            elif kind == "local":
                self.add(depth, f"{self.local_element()} {self.pick(['=', '=', '+='])} {self.term(self.often(0.5), 1)}")
            elif kind == "let":
                self.add(depth, f"{(name := self.name())} = {self.term(uniform)}")
                (self.uniform if uniform else self.varying).append(name)
            elif kind == "keep":
                element = self.pick(["0", "m % 3"] * uniform + ["1", "2", "1 + t % 2"])
                self.add(depth, f"own[{element}] = {self.term(uniform or self.often(0.5), 1)}")
            elif kind == "sync":
                within = ["lw.warp().sync()", "lw.warp().tile(8).sync()"] * (self.threads % 32 == 0)
                self.add(depth, self.pick(["lw.sync_threads()"] * 4 + within))
            elif kind == "jump":
                self.add(depth, f"if {self.condition(together)}:")
                self.add(depth + 1, self.pick(["return"] * together + ["break", "continue"] * 2 * in_loop or ["pass"]))
            elif kind == "if":
                for head in (f"if {self.condition(uniform)}:", "else:")[: self.pick([1, 2])]:
                    self.add(depth, head)
                    self.statements(
                        depth + 1, self.pick([1, 2]), together=uniform, in_loop=in_loop and uniform == together
                    )
            else:
                self.loop(depth, kind, uniform)
        del self.uniform[known[0] :], self.varying[known[1] :]

    def loop(self, depth, kind, uniform):
        name, carried, pool = self.name(), self.name(), self.uniform if uniform else self.varying
        self.add(depth, f"{carried} = {self.pick(['i64(0)', 'i64(1)', self.term(uniform, 1)])}")
        if kind == "for":
            ranges = [f"{self.pick([2, 3, 4, 70])}", "m", "m", "1, m", "m - 1, -1, -1", "0, n, 16", "i64(q) % 4"]
            strided = [f"t, n, {self.threads}", f"g, n, {self.threads} * lw.grid_dim.x * lw.grid_dim.y", "t % 3, m"]
            self.add(depth, f"for {name} in range({self.pick(ranges if uniform else ranges + strided * 3)}):")
        else:
            loops = [(16, "> 0", "//= 2"), (1, "< 32", "*= 2"), (0, "< m", "+= 1"), ("m", "> 0", "-= 1")]
            loops += [(1, "< m", "*= 2"), ("m", "> 1", ">>= 1"), (0, "!= 6", "+= 2")]
            start, test, step = self.pick(loops + [("t", "< n", f"+= {self.threads}")] * 3 * (not uniform))
            self.add(depth, f"{name}_next = i64({start})")
            self.add(depth, f"while {name}_next {test}:")
            self.add(depth + 1, f"{name} = {name}_next")
            self.add(depth + 1, f"{name}_next {step}")
        steps = [f"{carried} + {self.number()}", f"{carried} - 1", f"1 - {carried}", f"{carried} ^ 1", name]
        steps += [f"({carried} + 1) % 3", f"({carried} + {name}) // 2", f"{carried} // 2", f"{carried} + m"]
        step, conditional, early = f"{carried} = {self.pick(steps)}", self.often(0.3), self.often(0.3)
        pool += [name, carried]
        update = [f"if {self.condition(uniform)}:", f"    {step}"] if conditional else [step]
        self.lines += ["    " * (depth + 1) + line for line in update if early]
        self.statements(depth + 1, self.pick([1, 2, 3, 4]), together=uniform, in_loop=True)
        self.lines += ["    " * (depth + 1) + line for line in update if not early]
        pool.remove(name)
        if kind != "for":
            pool.append(f"{name}_next")
