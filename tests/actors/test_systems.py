"""What is refused when a system is built, and how an actor's code and envelopes are shown and stored."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from envelope_header import cxx_header
from support.actors import Note, Number, relay, server, tally
from support.expect import fails, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, i64
from lanewise.cli.main import main
from lanewise.devices.base import Device
from lanewise.devices.cpu.device import CpuDevice

n = lw.size("n")
INCLUDE = Path(lw.__file__).parent / "include"


@lw.actor(block=4, kernel_id=1)
def look_up(ctx: lw.ActorContext, msg: Note, table: Array[i64, n], last: Out[i64, 1]) -> Number:
    if lw.thread_idx.x == 0:
        last[0] = msg.text
    return Number(table[msg.text], ctx.header.target_kernel)


def test_actors_share_what_they_only_read(host_target):
    table, last = np.arange(10, 20), np.zeros(2, np.int64)
    actors = {
        "a": look_up.bind(table, last[:1], kernel_id=9),
        "b": server.bind(tally()),
        "c": look_up.bind(table, last[1:]),
    }
    with lw.ActorSystem(**actors) as system:
        assert [system["a"].ask(Note(3)), system["c"].ask(Note(4))] == [Number(13, 9), Number(14, 1)]
    assert [system[name].kernel_id for name in system] == [9, 2, 1]
    same(last, [3, 4])


SHARED = tally()


@pytest.mark.parametrize(
    ("actors", "code", "text"),
    [
        ({}, "bad-setting", "1 to"),
        ({"a": print}, "type-mismatch", "lw.actor"),
        ({"a": relay}, "type-mismatch", "`a.to`"),
        ({"a": relay.bind(to="b")}, "undefined-name", "'b'"),
        ({"a": relay.bind("a", to="a")}, "type-mismatch", "one by position"),
        ({"a": relay.bind(to="a", copy=2)}, "type-mismatch", "`copy`"),
        ({"a": relay.bind(to="b"), "b": look_up.bind(tally(), tally()[:1])}, "type-mismatch", "which takes a Note"),
        ({"a": server}, "type-mismatch", "`seen`"),
        ({"a": server.bind(tally()[:3])}, "size-mismatch", "`seen`"),
        ({"a": look_up.bind(tally())}, "type-mismatch", "`last`"),
        ({"a": server.bind(SHARED), "b": server.bind(SHARED)}, "aliased-arguments", "`a.seen`.*`b.seen`"),
        ({"a": look_up.bind(SHARED[2:], tally()[:1]), "b": server.bind(SHARED)}, "aliased-arguments", "`a.table`"),
        ({"a": relay.bind("a", kernel_id=4), "b": relay.bind("a", kernel_id=4)}, "bad-setting", "for both"),
        ({"a": relay.bind("a", kernel_id=0)}, "bad-setting", "kernel_id"),
        ({"a": relay.bind("a", node_id=1 << 32)}, "bad-setting", "node_id"),
        ({"a": relay.options(capacity=0).bind("a")}, "bad-setting", "capacity"),
    ],
)
def test_a_system_is_refused(actors, code, text):
    with fails(lw.ArgumentError, code, text):
        lw.ActorSystem(**actors)


def test_a_handler_is_checked_before_it_starts():
    @lw.actor(block=64)
    def racy(ctx: lw.ActorContext, msg: Number, cells: Mut[i64, 1]) -> None:
        cells[0] += msg.value  # refused

    with refused("data-race"):
        racy.start(np.zeros(1, np.int64))
    assert not lw.check(relay, to="anywhere", copies=2).warnings


def test_a_device_with_no_runner_refuses_actors(monkeypatch):
    monkeypatch.setattr(CpuDevice, "actor_runner", Device.actor_runner)
    with lw.target("cpu"), fails(lw.TargetError, "unsupported-device", "actors do not run on `cpu`"):
        server.start(seen=tally())


def test_an_actor_is_not_called():
    with fails(lw.Error, "unsupported", r"relay\.start"):
        relay(Number(1))


def test_an_actor_and_its_envelopes_pickle():
    with pickle.loads(pickle.dumps(server.options(capacity=1))).start(tally()) as actor:
        actor.send(Number(4))
    envelope = actor.recv()
    assert pickle.loads(pickle.dumps(envelope)) == envelope


@pytest.mark.parametrize(
    ("kind", "text"),
    [("ir", "service send"), ("llvm", "define"), ("cuda", "actor_system("), ("ptx", "st.release.sys")],
)
def test_show(kind, text, capsys):
    assert main(["show", f"{Path(__file__).parents[1]}/support/actors.py:relay", "--as", kind]) == 0
    assert text in capsys.readouterr().out


def test_cxx_reads_an_envelope(tmp_path):
    assert (INCLUDE / "lanewise/envelope.hpp").read_text() == cxx_header()
    with server.start(tally(), kernel_id=12, node_id=34) as actor:
        sent = actor.send(Number(21), priority=3)
    program = """
        #include <cstdio>
        #include <lanewise/envelope.hpp>
        int main() {
            struct { lanewise::EnvelopeHeader h; long long value, what; } e;
            if (std::fread(&e, sizeof e, 1, stdin) != 1 || e.h.magic != lanewise::envelope_magic) return 1;
            std::printf("%d %d %d %d %lld", int(e.h.correlation_id), int(e.h.source_kernel), e.h.hlc_node, e.h.priority, e.value);
        }"""  # noqa: E501
    compiler = ["g++", "-std=c++17", "-Wall", "-Werror", f"-I{INCLUDE}", "-xc++", "-", "-o", tmp_path / "read"]
    subprocess.run(compiler, input=program.encode(), check=True)
    output = subprocess.run([tmp_path / "read"], input=actor.recv().to_bytes(), capture_output=True, check=True).stdout
    assert output.decode() == f"{sent} 12 34 3 42"
