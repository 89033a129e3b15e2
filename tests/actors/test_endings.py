"""Every way in which a system ends. None hangs, and each leaves the state as the handlers left it."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.actors import FAIL, OBEDIENT, QUIT, SILENT, SPIN, Number, eventually, numbers, relay, server, tally
from support.expect import fails, same

import lanewise as lw
from lanewise.actors.running import engine
from lanewise.library.mail import layout as at

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def no_thread_is_left():
    earlier = set(threading.enumerate())
    yield
    eventually(lambda: not any(each.name.startswith("lanewise actor") for each in set(threading.enumerate()) - earlier))


def chain(seen, **settings):
    return lw.ActorSystem(a=relay.bind(to="b"), b=server.options(**settings).bind(seen))


def test_leaving_drains_every_hop_even_when_paused(target):
    seen = tally()
    with chain(seen) as system:
        system["b"].pause()
        system["a"].send_many(numbers(range(10)))
    assert seen[0] == 10
    same(system["b"].recv_many()["value"], range(2, 22, 2))
    assert not system["a"].stats.active
    system.stop()


@pytest.mark.parametrize("call", ["send", "try_send", "ask", "send_many", "recv", "recv_many", "pause", "resume"])
def test_use_after_a_stop(call):
    actor = server.start(tally())
    actor.stop()
    arguments = [numbers([1])] if call == "send_many" else [Number(1)] if "send" in call or call == "ask" else []
    with fails(lw.ActorError, "actor-stopped", "`server` has stopped"):
        getattr(actor, call)(*arguments)


def test_a_stop_without_a_drain_leaves_the_queue(target):
    seen = tally()
    actor = server.start(seen)
    actor.ask(Number(1))
    actor.pause()
    actor.send_many(numbers(range(5)))
    actor.stop(drain=False)
    assert (seen[0], actor.stats.input_size) == (1, 5)


def test_a_stop_wakes_the_threads_that_wait(target):
    with ThreadPoolExecutor(2) as pool:
        actor = server.options(capacity=1).start(tally())
        actor.pause()
        waiting = [pool.submit(actor.recv), pool.submit(actor.ask, Number(1))]
        eventually(lambda: actor.stats.input_size)
        actor.stop(drain=False)
    assert [each.exception().code for each in waiting] == ["actor-stopped"] * 2


def test_a_failed_handler_stops_the_system(target):
    seen = tally()
    with chain(seen) as system:
        system["a"].ask(Number(1))
        with fails(lw.KernelError, "out-of-bounds") as caught:
            system["a"].ask(Number(8, FAIL))
        assert "# fails" in str(caught.value)
        assert (caught.value.thread, 9 in caught.value.values) == ((37, 0, 0), True)
        assert seen[0] >= 1
        with fails(lw.ActorError, "actor-stopped", "its system failed") as later:
            system["a"].send(Number(1))
        assert later.value.__cause__ is caught.value
    assert system["b"].stats.output_size == 0


def test_a_failure_that_nobody_saw_is_raised_on_leaving(target):
    with fails(lw.KernelError, "out-of-bounds"), server.start(tally()) as actor:
        actor.send_many([Number(1), Number(9, FAIL), Number(2)])
    assert actor.recv_many().tolist() == [(2, 0)]


def test_an_exception_in_the_block_comes_through(target):
    with pytest.raises(KeyError) as caught, server.start(tally()) as actor:
        actor.send(Number(9, FAIL))
        eventually(lambda: not actor.stats.active)
        raise KeyError("mine")
    assert "out-of-bounds" in caught.value.__notes__[0]


def test_an_actor_stops_itself(target):
    seen = tally()
    with server.start(seen) as actor:
        actor.pause()
        actor.send_many([Number(1), Number(2, QUIT), Number(3)])
        actor.resume()
        same(actor.recv_many(3)["value"], [2, 4])
        with fails(lw.ActorError, "actor-stopped", r"ctx\.stop"):
            actor.send(Number(4))
    assert (seen[0], actor.stats.input_size) == (2, 1)


def test_sending_to_an_actor_that_has_stopped_itself(target):
    with fails(lw.ActorError, "actor-stopped", "`a` waits for room"), chain(tally(), capacity=1) as system:
        system["b"].ask(Number(0, QUIT))
        system["a"].send_many(numbers([1, 2]))


def test_a_handler_sees_that_it_should_stop(target):
    with server.start(tally()) as actor:
        actor.send(Number(4, OBEDIENT))
        actor.recv()
    assert actor.recv().payload == Number(8)


def test_a_handler_that_never_returns_is_cut_short(target, monkeypatch):
    monkeypatch.setattr(engine, "GRACE", 0.05)
    actor = server.start(tally())
    actor.send(Number(4, SPIN))
    actor.recv()
    with pytest.raises(TimeoutError), pytest.warns(RuntimeWarning, match="cut short"):
        actor.stop(timeout=0.05)
    assert actor.stats.output_size == 0


def test_a_cycle_of_full_queues(target):
    with fails(lw.ActorError, "deadlock", "`a` -> `b` -> `a`"):
        with lw.ActorSystem(a=relay.bind("b", copies=2), b=relay.bind("a", copies=2)) as system:
            system["a"].send(Number(0))


def test_an_actor_that_fills_its_own_queue(host_target):
    with relay.start("relay", copies=3) as actor, fails(lw.ActorError, "deadlock", "`relay` -> `relay`"):
        actor.send_many(numbers(range(10)))


def test_a_paused_receiver_is_no_deadlock(target):
    with chain(tally(), capacity=1) as system:
        system["b"].pause()
        with pytest.raises(TimeoutError):
            system["a"].send_many(numbers(range(9)), timeout=0.2)
    assert system["b"].stats.processed == system["a"].stats.processed > 0


@pytest.mark.parametrize("word", [at.MAGIC_AND_VERSION, at.TYPE_ID, at.TARGET, at.SIZE_AND_FLAGS])
def test_a_corrupt_envelope_is_counted_reported_and_skipped(target, word):
    with pytest.warns(RuntimeWarning, match="1 corrupt envelope"), server.start(tally()) as actor:
        actor.pause()
        actor.send_many(numbers([1, 2, 3]))
        link = actor._engine.topology.links[0, 1]
        actor._endpoint.mem[link.start + at.LINK_WORDS + link.stride + word] ^= 4
    assert (actor.stats.corrupt, actor.stats.processed) == (1, 2)
    same(actor.recv_many()["value"], [2, 6])


@pytest.mark.parametrize("word", [at.MAGIC_AND_VERSION, at.TYPE_ID, at.SOURCE, at.SIZE_AND_FLAGS])
def test_a_corrupt_response_too(word):
    with pytest.warns(RuntimeWarning, match="1 corrupt envelope"), server.start(tally()) as actor:
        actor.send_many(numbers([1, 2, 3]))
        link, mem = actor._engine.topology.links[1, 0], actor._endpoint.mem
        eventually(lambda: mem[link.start + at.SENT] == 3)
        mem[link.start + at.LINK_WORDS + link.stride + word] ^= 24
    assert (actor.stats.corrupt, actor.stats.processed) == (1, 3)
    same(actor.recv_many()["value"], [2, 6])


PRELUDE = "from support.actors import *\nimport os, sys\n"


def python(script):
    environment = os.environ | {"PYTHONPATH": f"{Path(lw.__file__).parents[1]}:{Path(__file__).parents[1]}"}
    command = [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(script)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "waiting", ["actor.recv()", "actor.send(Number(1, SPIN)); actor.recv()"], ids=["in recv", "in a drain"]
)
def test_ctrl_c(waiting):
    before, _, last = waiting.rpartition("; ")
    child = python(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with server.start(tally()) as actor:
            {waiting if before else "pass"}
            print("ready")
            {"pass" if before else last}
        """)
    assert child.stdout.readline() == "ready\n"
    child.send_signal(signal.SIGINT)
    assert child.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")


def test_exit_and_fork_with_systems_running():
    child = python("""
        idle, behind, failed = (server.start(tally()) for _ in range(3))
        behind.pause()
        behind.send(Number(1))
        failed.send(Number(9, FAIL))
        eventually(lambda: not failed.stats.active)
        if os.fork() == 0:
            for call in (lambda: idle.ask(Number(1)), idle.recv, idle.pause):
                try:
                    call()
                except lw.ActorError as error:
                    print("forked" in error.message)
            idle.stop()
            sys.exit()
        os.wait()
        print(idle.ask(Number(1)).value)
        """)
    output, errors = child.communicate(timeout=60)
    assert (child.returncode, output.split()) == (0, ["True", "True", "True", "2"])
    assert (errors.count("1 unhandled"), errors.count("error[out-of-bounds]")) == (1, 1)


@pytest.mark.parametrize("drain", [True, False])
def test_stopping_an_actor_stops_its_senders_and_no_others(target, drain):
    seen, apart = tally(), tally()
    with lw.ActorSystem(a=relay.bind(to="b"), b=server.bind(seen), c=server.bind(apart)) as system:
        a, b, c = (system[name] for name in "abc")
        b.pause()
        a.send_many(numbers(range(10)))
        eventually(lambda: b.stats.input_size == 8 and a.stats.input_size == 1)
        b.stop(drain=drain)
        assert seen[0] == b.stats.output_size == 10 * drain
        assert [each.stats.active for each in (a, b, c)] == [False, False, True]
        for stopped in (a, b):
            with fails(lw.ActorError, "actor-stopped"):
                stopped.send(Number(1))
        seen[0] = 99
        assert c.ask(Number(4)) == Number(8)
    assert (seen[0], apart[0]) == (99, 1)


def test_a_system_ends_with_its_last_actor(target):
    seen, threads = tally(), threading.active_count()
    system = lw.ActorSystem(a=relay.bind(to="b"), b=server.bind(seen), c=server.bind(tally()))
    system["a"].send_many(numbers(range(20)))
    system["a"].stop()
    assert system["b"].recv_many(20, timeout=20)["value"].tolist() == list(range(2, 42, 2))
    assert system["b"].ask(Number(1)) == Number(2)
    for name in "bac":
        system[name].stop()
    assert seen[0] == 21
    eventually(lambda: threading.active_count() <= threads)


def test_an_ask_that_cannot_be_answered_ends_whatever_other_actors_do(target):
    with lw.ActorSystem(a=relay.bind(to="b"), b=server.bind(tally()), c=server.bind(tally())) as system:
        b, c = system["b"], system["c"]
        c.pause()
        c.send(Number(1))
        with fails(lw.ActorError, "no-response"):
            b.ask(Number(1, SILENT), timeout=20)
        b.pause()
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(b.ask, Number(1), timeout=20)
            eventually(lambda: b.stats.input_size == 1)
            b.stop(drain=False)
            with fails(lw.ActorError, "actor-stopped"):
                answer.result()
