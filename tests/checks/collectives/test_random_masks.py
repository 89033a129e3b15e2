"""Random programs with raw masks and partial shuffles, on which the checker and `debug` must agree.

`LANEWISE_SOUNDNESS_PROGRAMS` asks for a longer run.
"""

import os
import random
from collections import Counter

import numpy as np
from support.snippets import snippet, typed

import lanewise as lw
from lanewise.checks.collectives import check_collectives
from lanewise.definitions.driver.compilation import Compilation
from lanewise.definitions.driver.report import Report
from lanewise.devices.debug.witnesses import run_trials

PROGRAMS = 2 * int(os.environ.get("LANEWISE_SOUNDNESS_PROGRAMS", "40"))
TESTS = ["i < n", "i < n", "v > 0", "lane < 16", "lane < 8", "lane % 2 == 0", "flag > 1", "t < m", "lane >= m % 32"]
RESPELT = {"i < n": ["i <= n - 1", "i + 1 < n"], "v > 0": ["v >= 1", "v >= 0"], "t < m": ["m - t > 0", "t <= m"]}
CALLS = [(64, 0, 64), (45, 3, 7), (3, 2, 41), (18, 7, 19), (64, 2, 3), (33, 1, 1), (7, 3, 3), (12, 0, 12), (1, 6, 30)]


class Writer(random.Random):
    """Mostly pairs each test with its own mask, so that a wrong program is only just wrong."""

    def test_and_mask(self, depth, ballots):
        if depth == 0 or self.random() < 0.4:
            known = [("lane < 16", "u64(0xFFFF)"), ("lane < 8", "u64(0xFF)"), ("True", "u64(15) << u64(lane & 28)")]
            test, mask = self.choice([*ballots * 3, *known, *((f"{mask} >> lane & 1", mask) for _, mask in ballots)])
            test = self.choice(RESPELT[test]) if test in RESPELT and self.random() < 0.3 else test
            return test, self.choice(ballots)[1] if self.random() < 0.08 else mask
        (p, a), (q, b) = self.test_and_mask(depth - 1, ballots), self.test_and_mask(0, ballots)
        forms = [(f"({p}) and ({q})", f"({a}) & ({b})"), (f"({p}) or ({q})", f"({a}) | ({b})")]
        return self.choice([*forms, (f"not ({p})", f"~({a})"), ("True", f"({a}) if {p} else ~({a})")])

    def call(self, mask):
        if self.random() < 0.3:
            return [f"use(raw.warp_reduce_add({mask}, v))"]
        way, k = self.choice(["_down", "_down", "_up", "_xor", ""]), self.choice(["d", "d", "d", "d + 1", "1"])
        shuffle = self.choice([f"raw.warp_shfl{way}({mask}, v, d)", f"here.shuffle{way}(v, d)"])
        guards = [
            f"i + {k} < n",
            f"t + {k} < m",
            f"lane + {k} < 16",
            f"lane + {k} < here.size",
            f"lane - {k} >= m % 32",
            f"i ^ {k} < n",
            f"lane + {k} < min(32, n - (i - lane))",
        ]
        guards += [f"({mask}) >> (lane + {k}) & 1", f"here.ballot(True).has(lane ^ {k})", "True", "lane == 0"]
        loop = self.choice(["d in (4, 2, 1)", "d in range(1, 3)", "d in range(flag % 4)", "d in (i64(flag) % 8,)"])
        body = [f"other = {shuffle}", f"if {self.choice(guards)}:", "    v += other"]
        ending = [f"if {self.choice(['True', 'lane == 0', 'lane < 2'])}:", "    use(v)"]
        return ["here = lw.active_lanes()", f"for {loop}:", *indented(body), *ending]

    def program(self):
        ballots = [(self.choice(TESTS), name) for name in "pq"]
        around = self.choice(["if True:"] * 3 + [f"if {self.choice(TESTS)}:", "for i in range(t, n + 9, 64):"])
        parent = "FULL" if around == "if True:" else "raw.warp_active_mask()"
        lines = [f"{name} = raw.warp_ballot({parent}, {test})" for test, name in ballots]
        test, mask = self.test_and_mask(self.randint(0, 2), ballots)
        lines += [f"mask = {mask}", f"if {test}:", *indented(self.call(self.choice(["mask"] * 5 + [parent])))]
        if around.startswith("for") and self.random() < 0.3:
            lines += [f"if {self.choice(TESTS)}:", "    break"]
        return "\n".join([around, *indented(lines)])


def indented(lines):
    return [f"    {line}" for line in lines]


def first_fault(kernel, calls):
    for x, flag, count, y in calls:
        try:
            with lw.target("debug"):
                kernel(x, y, flag, count)
        except lw.KernelError as error:
            return error
    return None


def checked(kernel):
    """The findings, and the arguments of each witness by its line."""
    witnesses = {}

    def run_and_keep(ir, suspects):
        launches = run_trials(ir, suspects)
        for suspect, launch in launches.items():
            (x, y), count = launch.arrays, dict(zip(ir.sizes, launch.sizes, strict=True))["m"]
            witnesses[suspect.span.line] = (x.owner, *launch.scalars, count, y.owner)
        return launches

    return check_collectives(typed(kernel), run_and_keep), witnesses


def test_debug_agrees_with_the_checker(monkeypatch):
    monkeypatch.setattr(Compilation, "report", lambda self: Report())
    verdicts, data = Counter(), np.random.default_rng(0)
    calls = [(data.integers(-3, 5, size, np.int32), *rest, np.zeros(size, np.int32)) for size, *rest in CALLS]
    for seed in range(PROGRAMS):
        kernel, lines = snippet(Writer(seed).program(), "block=64, grid=1, requires=[n >= 1]")
        (found, witnesses), case = checked(kernel), f"seed {seed}:\n{''.join(lines)}"
        errors = [each for each in found if each.severity == "error"]
        for error in errors:
            if error.line not in witnesses:
                # The rule for groups and for the full mask names no call.
                assert "here." in lines[error.line - 1] or "needs all 32 lanes" in error.message, case
                continue
            fault = first_fault(kernel, [witnesses[error.line]])
            assert fault is not None and fault.code == "inactive-lane", case
            assert fault.line in {each.line for each in errors}, case
        if errors:
            verdicts["refused"] += 1
        elif not found:
            assert first_fault(kernel, calls[:5]) is None, case
            verdicts["passed"] += 1
        elif any(each.severity == "error" for each in check_collectives(typed(kernel))):
            verdicts["missed" if first_fault(kernel, calls) else "cleared"] += 1
    assert min(verdicts["passed"], verdicts["refused"]) > PROGRAMS // 5, verdicts
    assert verdicts["missed"] <= verdicts["refused"] // 50, verdicts
