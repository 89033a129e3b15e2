"""Records with `lw.Index` fields: a bound is checked where data enters, and known where it is used."""

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, i64

n, m, k = lw.sizes("n m k")


class Edge(lw.Struct):
    source: lw.Index[n]
    target: lw.Index[n, i32]
    weight: f32

    def across(self, x):
        return self.weight * (x[self.target] - x[self.source])


class Face(lw.Struct, sizes=n):
    corners: Array[lw.Index[n, i32], 3]
    longest: Edge[n]


def edges(count, bound):
    made = np.zeros(count, Edge.dtype)
    made["source"], made["target"] = ints(2, count, low=0, high=bound)
    made["weight"] = floats(count)
    return made


def across(given, x):
    return given["weight"] * (x[given["target"]] - x[given["source"]])


@lw.kernel(threads=m, strict=True)
def flows(
    graph: Array[Edge[k], m], x: Array[f32, k], ends: Array[i32, k + 1], extra: Edge[k], out: Out[f32, m]
) -> None:
    i = lw.global_idx.x
    if i < m:
        edge = graph[i] if i % 2 else extra
        out[i] = edge.across(x) + ends[graph[i].source + 1]


def test_a_bound_proves_accesses(target):
    graph, x, ends = edges(40, 7), floats(7), ints(8)
    chosen = np.where(np.arange(40) % 2, across(graph, x), 2 * (x[6] - x[0]))
    close(flows(graph, x, ends, Edge(0, 6, 2.0)), chosen + ends[graph["source"] + 1])


def test_arguments_are_validated(target):
    graph, x, ends = edges(40, 7), floats(7), ints(8)
    with fails(lw.ArgumentError, "out-of-bounds", r"extra.target.*\[0, 7\)"):
        flows(graph, x, ends, Edge(0, 7, 2.0))
    for _ in range(3):
        flows(graph, x, ends, Edge(0, 6, 2.0))
    graph["target"][33] = -1
    with fails(lw.ArgumentError, "out-of-bounds", r"graph\[33\].target = -1"):
        flows(graph, x, ends, Edge(0, 6, 2.0))


def test_arrays_of_indices_and_nested_records(target):
    @lw.kernel(threads=m, strict=True)
    def run(faces: Array[Face[k], m], x: Array[f32, k], out: Out[f32, m]) -> None:
        i = lw.global_idx.x
        if i < m:
            face = faces[i]
            out[i] = x[face.corners[i % 3]] + face.longest.across(x)

    faces, x, i = np.zeros(9, Face.dtype), floats(5), np.arange(9)
    faces["corners"], faces["longest"] = ints(9, 3, low=0, high=5), edges(9, 5)
    close(run(faces, x), x[faces["corners"][i, i % 3]] + across(faces["longest"], x))
    faces["corners"][4, 2] = 5
    with fails(lw.ArgumentError, "out-of-bounds", r"faces\[4\].corners\[2\] = 5"):
        run(faces, x)


def test_writable_memory_is_checked_at_each_access(target):
    @lw.kernel(block=1, grid=1, strict=True)
    def run(graph: Mut[Edge, 2], x: Mut[f32, n], built: i64, stored: i64) -> None:
        x[graph[0].source] = 1.0
        graph[1] = Edge(built, built, 2.0)
        graph[1].target = stored

    graph, x = np.zeros(2, Edge.dtype), np.zeros(4, np.float32)
    run(graph, x, 2, 3)
    assert graph[1].tolist() == (2, 3, 2.0) and x[0] == 1
    for first, *arguments in ((0, 4, 0), (0, 0, 4), (4, 0, 0)):
        graph["source"][0] = first
        with fails(lw.KernelError, "out-of-bounds", r"takes 4 for an Index\[n\]"):
            run(graph, x, *arguments)


def test_array_functions(target):
    @lw.parallel
    def turned(graph: Array[Edge[k], m], x: Array[f32, k], shift: i64) -> Array[Edge[k], lw.some(n)]:
        return lw.filter(lambda e: e.weight > 0, lw.map(lambda e: Edge[k](e.target, e.source + shift, e.weight), graph))

    @lw.parallel(strict=True)
    def total(graph: Array[Edge, m], x: Array[f32, n]) -> f32:
        return lw.sum(lw.map(lambda e: e.across(x), lw.sort(turned(graph, x, 0), key=lambda e: e.weight)))

    graph, x = edges(50, 6), floats(6)
    close(total(graph, x), -across(graph, x)[graph["weight"] > 0].sum())
    with fails(lw.KernelError, "out-of-bounds"):
        turned(graph, x, 1)


def test_a_message(host_target):
    class Add(lw.Struct):
        slot: lw.Index[n]
        colour: lw.Index[3]

    @lw.actor(block=1, strict=True)
    def server(ctx: lw.ActorContext, msg: Add, counts: Mut[i64, n, 3]) -> Add:
        counts[msg.slot, msg.colour] += 1
        return msg

    with fails(lw.ArgumentError, "out-of-bounds", "Add.colour"):
        Add(0, 3)
    counts = np.zeros((2, 3), np.int64)
    with pytest.raises(lw.Error, match=r"takes 2 for an Index\[n\]"), server.start(counts) as actor:
        assert actor.ask(Add(1, 2)) == Add(1, 2)
        actor.ask(Add(2, 0))
    assert counts[1, 2] == 1


def test_a_sequence_validates_for_an_array_function():
    @lw.parallel
    def weigh(graph: Array[Edge, m], x: Array[f32, n]) -> Array[f32, m]:
        return lw.map(lambda e: e.across(x), graph)

    sequence = lw.Sequence(
        steps=[lw.step(weigh, graph="graph", x="x").to("flows")],
        inputs={"graph": Array[Edge[k], m], "x": Array[f32, k]},
        outputs=["flows"],
    )
    graph, x = edges(9, 4), floats(4)
    same(sequence.run(graph=graph, x=x)["flows"], across(graph, x))
    with pytest.raises(lw.Error, match=r"graph\[.\].source"):
        sequence.run(graph=graph, x=x[:1])


def test_a_bound_needs_an_argument():
    @lw.kernel(threads=m)
    def run(graph: Array[Edge, m]) -> None:  # refused
        pass

    with refused("unbound-size"):
        lw.check(run)


@lw.func
def loose(at):
    """No size is called `n` here, so nothing checks this edge."""
    return Edge(at, 0, 1.0)


def in_a_loop(graph, at):
    for _ in range(at):
        graph = lw.map(lambda e: loose(at), graph)
    return graph


@pytest.mark.parametrize(
    "mix",
    [
        in_a_loop,
        lambda graph, at: graph if at == 0 else lw.map(lambda e: loose(at), graph),
        lambda graph, at: lw.concat(graph, [loose(at)]),
        lambda graph, at: lw.scatter(graph, [0], [loose(at)]),
        lambda graph, at: [graph[0], loose(at)],
    ],
)
def test_a_bound_is_lost_beside_a_record_without_it(mix):
    helper = lw.func(mix)

    @lw.parallel
    def run(graph: Array[Edge, m], x: Array[f32, n], at: i64):
        return lw.map(lambda e: x[e.source], helper(graph, at))

    with fails(lw.KernelError, "out-of-bounds"):
        run(edges(3, 2), floats(2), 5)
