"""The code in a help, put where the help says, compiles and removes the error."""

import re

import pytest
from support.snippets import defined, snippet, typed

import lanewise as lw
from lanewise import Mut, i32
from lanewise.checks.collectives import check_collectives

LAUNCH = "block=128, threads=n"
VALUES = ["v", "v > 0", "u32(v)", "u64(v)", "i64(v)", "u8(v)", "f32(v)", "lw.f16(v)", "lw.f64(v)"]


def quoted(help):
    return re.findall("`([^`]+)`", help)


def assert_repairs(wrong, *repaired, settings=LAUNCH, warp_size=32):
    """Each of `repaired` has `{0}`, `{1}` and so on where the pieces of code in the help belong."""
    (error,) = check_collectives(typed(snippet(wrong, settings)[0], warp_size))
    for template in repaired:
        kernel, _ = snippet(template.format(*quoted(error.help)), settings)
        assert check_collectives(typed(kernel, warp_size)) == [], error.help


@pytest.mark.parametrize(
    "method", ["reduce_sum", "reduce_min", "reduce_max", "reduce_and", "exclusive_sum", "all", "any"]
)
def test_a_neutral_value_for_each_type(method):
    for value in VALUES[: 6 if method == "reduce_and" else None]:
        call = f"warp.{method}({value})"
        assert_repairs(f"if i < n:\n    {call}", f"warp.{method}({{0}})")


@pytest.mark.parametrize(
    ("wrong", "repaired"),
    [
        ("if i >= n:\n    return\nblock.reduce_max(v)", ["block.reduce_max({0})"]),
        ("if t < 48:\n    warp.reduce_sum(v)", ["warp.reduce_sum({0})", "if t < 48:\n    {1}.reduce_sum(v)"]),
        ("if v:\n    warp.ballot(v > 3)", ["warp.ballot({0})"]),
        ("if i < n:\n    warp.sort(v)", ["warp.sort(v)\n{0}\n    use(v)"]),
        (
            "if i < n:\n    raw.warp_any(FULL, v > 0)",
            ["raw.warp_any(FULL, {0})", "if i < n:\n    raw.warp_any({1}, v > 0)"],
        ),
        ("if i < n and lane < 8:\n    raw.warp_any(0xFF, v)", ["if i < n and lane < 8:\n    raw.warp_any({0}, v)"]),
        ("raw.warp_any(0xFF, v)", ["raw.warp_any({0}, v)"]),
        ("if i >= n:\n    return\nlw.sync_threads()", ["{0}\n    use(v)\nlw.sync_threads()"]),
        ("for j in range(t, n, 128):\n    lw.sync_threads()", ["{0}\n    lw.sync_threads()\n    {1}\n        pass"]),
        ("for j in range(i, n, 64):\n    warp.sync()", ["{0}\n    warp.sync()\n    {1}\n        pass"]),
        ("for _ in range(v):\n    warp.tile(4).sync()", ["{0}\n    warp.tile(4).sync()\n    {1}\n        pass"]),
        ("while v:\n    warp.sync()\n    v //= 2", ["{0}\n    warp.sync()\n    {1}\n        v //= 2"]),
        ("while v > 0:\n    block.sync()\n    v //= 2", ["{0}\n    block.sync()\n    {1}\n        v //= 2"]),
        (
            "for j in range(9):\n    block.sync()\n    if v == j:\n        break",
            [
                "{0} = False\nfor j in range(9):\n    block.sync()\n"
                "    {1}\n        {0} = v == j\n    if {2}:\n        break"
            ],
        ),
        (
            "if lw.atomic_add(y, 0, 1) > 0:\n    block.sync()",
            ["value = lw.atomic_add(y, 0, 1)\nif {0} > 0:\n    block.sync()"],
        ),
        ("if lw.clock() > 0:\n    warp.sync()", ["value = lw.clock()\nif {0} > 0:\n    warp.sync()"]),
        ("warp.broadcast(v, v)", ["source = v\n{0}"]),
        (
            "with warp.diverged(v > 0) as (yes, no):\n    yes.sync()",
            ["with warp.diverged(v > 0) as (yes, no):\n    {0}\n        yes.sync()"],
        ),
        (
            "if v > 0:\n    here = lw.active_lanes()\n    use(here.shuffle_xor(v, 1))",
            [
                "if v > 0:\n    here, rank, op = lw.active_lanes(), 0, lambda a, b: a + b\n"
                "    other = here.shuffle_xor(v, 1)\n    {0}\n        use(other)\n    use({1} + {2})"
            ],
        ),
        (
            "mask = raw.warp_ballot(FULL, v > 0)\nif v > 0:\n    use(raw.warp_shfl_xor(mask, v, 1))",
            [
                "mask = raw.warp_ballot(FULL, v > 0)\nif v > 0:\n"
                "    other = raw.warp_shfl_xor(mask, v, 1)\n    {0}\n        use(other)\n    use({1})"
            ],
        ),
    ],
)
def test_a_rewrite(wrong, repaired):
    assert_repairs(wrong, *repaired)


@pytest.mark.parametrize("way", ["", "_up", "_down", "_xor"])
@pytest.mark.parametrize(
    ("made", "call"),
    [
        ("some = raw.warp_ballot(FULL, v > 0)\nif v > 0:", "raw.warp_shfl{}(some, f32(v), 3)"),
        ("if lane % 2 == 0:", "raw.warp_shfl{}(0x55555555, v, 3)"),
        ("if v > 0:\n    some = lw.active_lanes()", "some.shuffle{}(v, 3)"),
        ("with warp.tile(8).diverged(v > 0) as (some, _):\n  if some:", "some.shuffle{}(v, 3)"),
    ],
)
def test_a_guard_for_a_shuffle_in_the_kernel_s_own_names(made, call, way):
    start = f"{made}\n    other = {call.format(way)}\n"
    assert_repairs(start + "    use(i32(other))", start + "    {0}\n        use(i32(other))")


def test_a_neutral_value_for_a_helper():
    helper = "@lw.func\ndef total(value):\n    return lw.warp().shuffle_xor(value, 1) + value\n@lw.kernel"

    def findings(body):
        source = "".join(snippet(body)[1]).replace("@lw.kernel", helper)
        return check_collectives(typed(defined(source)["k"]))

    (error,) = findings("if i >= n:\n    return\ntotal(x[i])")
    assert quoted(error.help)[-1] == "total(x[i] if i < n else 0)"
    assert findings(quoted(error.help)[-1]) == []


def test_the_lanes_that_get_there():
    (error,) = check_collectives(typed(snippet("if i < n:\n    warp.argmax(v)")[0]))
    call = quoted(error.help)[-1].replace("...", "v")
    assert check_collectives(typed(snippet(f"if i < n:\n    {call}")[0])) == []


def test_other_shapes_of_block_and_warp():
    assert_repairs("warp.sync()", "{0}.sync()", "{1}.sync()", "{2}.sync()", settings="block=48, grid=1")
    assert_repairs("raw.warp_any(FULL, v)", "raw.warp_any({0}, v)", settings="block=48, grid=1")
    assert_repairs("raw.warp_any(FULL, v)", "raw.warp_any({0}, v)", "raw.warp_any({1}, v)", warp_size=64)
    assert_repairs(
        "if t < 32:\n    warp.sync()", "if t < {0}:\n    warp.sync()", "if t < 32:\n    {1}.sync()", warp_size=64
    )
    wrong = "for j in range(block.rank, n, 64):\n    block.sync()"
    assert_repairs(wrong, "{0}\n    block.sync()\n    {1}\n        pass", settings="block=(8, 8), grid=1")


class Job(lw.Struct):
    value: i32


def test_the_group_of_an_actor_s_service_is_its_block():
    @lw.actor(block=64)
    def wrong(ctx: lw.ActorContext, msg: Job, seen: Mut[i32, 1]) -> None:
        if lw.atomic_add(seen, 0, 1) > 99:
            ctx.stop()

    @lw.actor(block=64)
    def repaired(ctx: lw.ActorContext, msg: Job, seen: Mut[i32, 1]) -> None:
        value = lw.atomic_add(seen, 0, 1)
        if lw.block().broadcast(value, 0) > 99:
            ctx.stop()

    with pytest.raises(lw.CompileError) as caught:
        lw.check(wrong)
    assert quoted(caught.value.diagnostics[0].help) == ["lw.block().broadcast(value, 0)"]
    assert not lw.check(repaired).warnings
