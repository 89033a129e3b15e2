"""The track finder of `examples/`, against its generator's truth."""

import runpy
from pathlib import Path

import pytest
from support.expect import close

import lanewise as lw
from benchmarks.simulations.with_numpy import track_fit


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "tracks.py"))


def test_it_finds_the_particles(example, target):
    hits, truth = example["generate"](1, particles=20, noise=60)
    efficiency, purity = example["score"](example["finder"].run(raw=hits)["tracks"], truth)
    assert efficiency >= 0.9 and purity >= 0.9
    assert example["finder"].run(raw=hits[:0])["tracks"].shape == (0, 8)


def test_the_kalman_fit_is_the_conditional_mean(example, target):
    raw = example["generate"](2, particles=20, noise=60)[0]
    result = example["finder"].run(raw=raw)
    states, chi2 = track_fit(example["align"](raw, example["SHIFTS"]), result["tracks"])
    assert len(states) >= 18
    close(result["states"], states, atol=1e-5, rtol=0)
    close(result["chi2"], chi2, rtol=2e-2)


def test_its_arena_is_tight_and_it_saves_a_picture(example, tmp_path):
    plan = lw.plan(example["finder"], raw=example["generate"](0)[0])
    assert plan.peak_bytes <= 1.1 * plan.lower_bound_bytes < plan.no_reuse_bytes
    example["main"](tmp_path / "tracks.png")
    assert (tmp_path / "tracks.png").read_bytes().startswith(b"\x89PNG")
