"""The arenas: where buffers go, what a warm run allocates, the limit, and the picture."""

import gc
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
from support.expect import close, fails, floats, same
from support.steps import positives, random_sequence, reconstruction, scale

import lanewise as lw
from lanewise import Array, f32
from lanewise.runtime.arrays import transfer
from lanewise.runtime.plans.offsets import extent_of, first_fit, place

n, m = lw.sizes("n m")


def test_buffers_that_are_live_together_never_overlap():
    for seed in range(50):
        random = np.random.default_rng(seed)
        lives = [(start, start + random.geometric(0.2)) for start in range(30)]
        sizes = dict(enumerate(random.integers(0, 1000, 30).tolist()))
        conflicts = {
            a: {b for b in sizes if b != a and lives[a][0] < lives[b][1] > lives[b][0] < lives[a][1]} for a in sizes
        }
        at = place(sizes, conflicts)
        assert all(at[a] + sizes[a] <= at[b] or at[b] + sizes[b] <= at[a] for a in sizes for b in conflicts[a])
        assert extent_of(at, sizes) <= extent_of(first_fit(list(sizes), sizes, conflicts), sizes)


def test_random_sequences_in_their_arenas(target):
    for seed in range(12 if target == "cpu" else 2):
        sequence, x, wanted = random_sequence(seed, longest=1000)
        for _ in range(3):
            close(*sequence.run(b0=x).values(), wanted)
        plan = lw.plan(sequence, b0=x)
        assert plan.lower_bound_bytes <= plan.peak_bytes <= 1.2 * plan.lower_bound_bytes


def test_loops_and_branches_never_share_a_live_place(host_target):
    @lw.parallel
    def shuffle(x: Array[f32, n], moves: Array[lw.i64, m]):
        a, b, c = x, x + 1.0, x + 2.0
        for move in moves:
            if move == 0:
                a, b, c = b, c, a
            elif move == 1:
                a = lw.concat(b, c)[len(c) // 2 :][::-1] + a[0]
            elif move == 2:
                c = a[: len(a) // 2 + 1] - b[0]
            else:
                b = a
        return lw.concat(a, b, c)

    random = np.random.default_rng(0)
    for _ in range(150 if host_target == "cpu" else 10):
        a = x = floats(random.choice([20, 30]))
        b, c, moves = x + 1, x + 2, random.integers(0, 4, 8)
        for move in moves:
            grown, shrunk = np.r_[b, c][len(c) // 2 :][::-1] + a[0], a[: len(a) // 2 + 1] - b[0]
            a, b, c = [(b, c, a), (grown, b, c), (a, b, shrunk), (a, a, c)][move]
        close(shuffle(x, moves), np.r_[a, b, c])


def test_a_warm_run_allocates_only_its_outputs(target, monkeypatch):
    steps = [lw.step(positives, x="a").to("b"), lw.step(scale, x="b", y="c"), lw.step(scale, x="c", y="d")]
    sequence, sizes = lw.Sequence({"a": Array[f32, n]}, steps, ["d"]), []
    batches = [lw.to_device(floats(count, seed=count)) for count in (2000, 3000, 3000, 2500, 3100, 1000)]
    for batch in batches[:3]:
        sequence.run(a=batch)
    allocate = transfer.allocate
    monkeypatch.setattr(
        transfer, "allocate", lambda form, *args, **kw: sizes.append(form.count) or allocate(form, *args, **kw)
    )
    results = [sequence.run(a=batch)["d"] for batch in batches[3:]]
    assert sizes == list(map(len, results))


def test_memory_stays_flat_over_10000_batches():
    inputs, marks = [floats(100 + count, seed=count) for count in range(7)], []
    for number, _ in enumerate(reconstruction().map({"raw": inputs[i % 7]} for i in range(10_000))):
        if number == 7000:
            tracemalloc.start()
        if number in (7500, 9990):
            gc.collect()
            marks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert marks[1] - marks[0] < 40_000


def test_the_limit_names_the_step_and_spares_other_batches(target):
    sequence = reconstruction(memory_limit=9000)
    for count in (100, 1000, 1000, 1050, 1000, 10):
        x = floats(count)
        same(sequence.run(raw=x)["hits"], 2 * x[x > 0])
        with fails(lw.TargetError, "out-of-memory", "step `scale`.*9,000"):
            sequence.run(raw=floats(3000))
    with fails(lw.ArgumentError, "bad-setting"):
        reconstruction(memory_limit="1 GB")


@pytest.mark.parametrize("inputs", [{}, {"b0": floats(10_000)}])
def test_the_picture_shows_lifetimes_against_offsets(inputs):
    names = ["b0", "<a&b>", "two\x01", "three", "last"]
    steps = [lw.step(scale, x=x, y=y) for x, y in zip(names, names[1:], strict=False)]  # noqa: RUF007
    picture = ElementTree.fromstring(lw.Sequence({"b0": Array[f32, n]}, steps, ["last"]).source("memory", **inputs))
    boxes = {box[0].text: box.attrib for box in picture.iterfind(".//{*}rect") if len(box)}
    assert list(boxes) == [f"{name}: 40,000 bytes" for name in ("<a&b>", "two\ufffd", "three")]
    first, second, third = boxes.values()
    assert first["y"] == third["y"] != second["y"]
    assert float(second["x"]) < float(first["x"]) + float(first["width"]) < float(third["x"])
