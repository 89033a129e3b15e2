"""`sequence.map`: order, bounded memory and failures, on threads, on processes and on a Dask cluster."""

import itertools
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from support.expect import fails, floats, same
from support.steps import reconstruction, scale

import lanewise as lw
from lanewise import Array, Out, f32, i64

n, m = lw.sizes("n m")


@pytest.mark.parametrize("streams", [1, 3])
def test_an_endless_input_that_reuses_its_array(target, streams):
    taken, array = itertools.count(), np.zeros(40, np.float32)

    def batches():
        for number in taken:
            array[:] = floats(40, seed=number)
            yield {"raw": array}

    for number, result in enumerate(itertools.islice(reconstruction().map(batches(), streams), 12)):
        x = floats(40, seed=number)
        same(result["hits"], 2 * x[x > 0])
    assert next(taken) <= 12 + streams + 1


def test_batches_overlap():
    meeting = threading.Barrier(2, timeout=30)

    @lw.algorithm
    def meet(number: i64) -> i64:
        meeting.wait()
        return number

    sequence = lw.Sequence({"a": i64}, [lw.step(meet, number="a").to("b")], ["b"])
    assert [result["b"] for result in sequence.map([{"a": a} for a in range(6)], streams=2)] == list(range(6))


def failing_sequence():
    @lw.kernel(threads=m)
    def gather(x: Array[f32, n], at: Array[i64, m], y: Out[f32, m]) -> None:
        if lw.global_idx.x < m:
            y[lw.global_idx.x] = x[at[lw.global_idx.x]]

    @lw.algorithm
    def inverse(y: Array[f32, m]) -> tuple[f32, i64]:
        return 1 / float(y[0]), os.getpid()

    steps = [
        lw.step(gather, x=np.float32([0, 1, 2, 4]), at="at", y="y"),
        lw.step(scale, x="y", y="z"),
        lw.step(inverse, y="z").to("inverse", "process"),
    ]
    return lw.Sequence({"at": Array[i64, m]}, steps, ["inverse", "process"])


def check_failures(**how):
    sequence = failing_sequence()
    for bad, kind, code, step in [
        (np.array([9]), lw.KernelError, "out-of-bounds", "gather"),
        (np.array([0]), lw.Error, "batch-failed", "inverse"),
        (np.array([0.5]), lw.ArgumentError, "type-mismatch", None),
    ]:
        results = sequence.map(
            [{"at": np.array([1])}, {"at": np.array([3])}, {"at": bad}, {"at": np.array([2])}], **how
        )
        assert [next(results)["inverse"] for _ in range(2)] == [1, 0.25]
        with fails(kind, code) as caught:
            next(results)
        assert (caught.value.batch, caught.value.step) == (2, step)
        assert (f"batch 2, step `{step}`: " if step else "batch 2: ") in str(caught.value)


def test_a_failure_names_its_batch_and_step_after_the_earlier_results(target):
    check_failures(streams=3)
    with pytest.raises(ZeroDivisionError, match="step `inverse`"):
        failing_sequence().run(at=np.array([0]))


def test_a_failure_of_the_input_loses_nothing():
    def batches():
        yield from ({"raw": floats(5)} for _ in range(3))
        raise OSError("the disk is gone")

    results = reconstruction().map(batches(), streams=4)
    assert len(list(itertools.islice(results, 3))) == 3
    with pytest.raises(OSError, match="the disk is gone"):
        next(results)


def test_bad_settings_are_refused_at_once():
    for settings in ({"streams": 0}, {"streams": 1.5}, {"executor": "dask"}):
        with fails(lw.ArgumentError, "bad-setting"):
            reconstruction().map([], **settings)
    with fails(lw.ArgumentError, "type-mismatch", "sequence.run"):
        reconstruction().map({"raw": floats(3)})


def test_executors():
    with ThreadPoolExecutor(2) as threads:
        check_failures(executor=threads)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes, lw.target("debug"):
        check_failures(executor=processes)


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    local = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **local) as cluster,
        Client(cluster) as made,
    ):
        yield made


def test_dask_loses_no_batch_with_a_worker(client):
    wanted, results = [1 + number % 3 for number in range(60)], []
    for result in failing_sequence().map(({"at": np.array([at])} for at in wanted), executor=client):
        results.append(result)
        if len(results) == 20:
            os.kill(int(result["process"]), signal.SIGKILL)
    assert [result["inverse"] for result in results] == [1 / 2 ** (at - 1) for at in wanted]
    assert len({result["process"] for result in results} - {os.getpid()}) >= 2
    check_failures(executor=client)


def test_a_batch_goes_to_dask_as_data_and_not_in_a_task(client):
    raw = floats(100_000)
    with mock.patch.object(client, "submit", wraps=client.submit) as submit:
        (result,) = reconstruction().map([{"raw": raw}], executor=client)
    same(result["hits"], 2 * raw[raw > 0])
    assert all(len(each) < raw.nbytes for call in submit.call_args_list for each in call.args if type(each) is bytes)


def test_a_worker_compiles_once(client):
    def compiled_so_far():
        from lanewise.sequences.streaming import _unpickled

        return _unpickled.cache_info().misses

    def forget():
        from lanewise.sequences.streaming import _unpickled

        _unpickled.cache_clear()

    client.wait_for_workers(2)
    client.run(forget)
    assert len(list(failing_sequence().map([{"at": np.array([1])}] * 20, executor=client))) == 20
    assert set(client.run(compiled_so_far).values()) in ({1}, {0, 1})


def test_the_command_runs_on_a_cluster(client, tmp_path):
    from lanewise.cli.main import main

    program = "import lanewise as lw\n@lw.parallel\ndef f(x: lw.Array[lw.f32, 3]) -> lw.f32:\n    return lw.max(x)\n"
    program += "chain = lw.Sequence({'x': lw.Array[lw.f32, 3]}, [lw.step(f, x='x').to('y')], ['y'])\n"
    (tmp_path / "chain.py").write_text(program)
    np.save(tmp_path / "a.npy", floats(3))
    arguments = [
        tmp_path / "chain.py:chain",
        tmp_path / "a.npy",
        "-o",
        tmp_path,
        "--scheduler",
        client.scheduler.address,
    ]
    assert main(["run", *map(str, arguments)]) == 0
    assert np.load(tmp_path / "a.npz")["y"] == floats(3).max()
