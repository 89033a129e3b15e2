"""The track finder of `examples/`, against its generator's truth."""

import runpy
from pathlib import Path

import pytest

import lanewise as lw


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "tracks.py"))


def test_it_finds_the_particles(example, target):
    hits, truth = example["generate"](1, particles=20, noise=60)
    efficiency, purity = example["score"](example["finder"].run(raw=hits)["tracks"], truth)
    assert efficiency >= 0.9 and purity >= 0.9
    assert example["finder"].run(raw=hits[:0])["tracks"].shape == (0, 8)


def test_its_arena_is_tight_and_it_saves_a_picture(example, tmp_path):
    plan = lw.plan(example["finder"], raw=example["generate"](0)[0])
    assert plan.peak_bytes <= 1.1 * plan.lower_bound_bytes < plan.no_reuse_bytes
    example["main"](tmp_path / "tracks.png")
    assert (tmp_path / "tracks.png").read_bytes().startswith(b"\x89PNG")
