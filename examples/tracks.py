"""Finds straight tracks among a toy detector's hits, and scores them. Run `python examples/tracks.py [tracks.png]`.

Particles start near the origin and cross eight planes, one unit apart. Every pair of hits on the first planes that
points back at the origin is a seed, which is then followed outwards. A Kalman filter fits the tracks that remain.
"""

import sys
from operator import add

import numpy as np

import lanewise as lw
from lanewise import Array, Out, f32, i32, i64

n, k = lw.sizes("n k")
PLANES = 8
NONE = -1
SHIFTS = np.array([0.0, 0.03, -0.02, 0.05, -0.04, 0.01, 0.06, -0.03], np.float32)
"""How far each plane sits from where it should, in x."""
BEAM, SLOPE, SCATTERING, RESOLUTION = 0.01, 0.2, 0.0002, 0.002
"""Standard deviations: of where a particle starts, of its slope, of the slope's change at a plane, and of a hit."""


class Hit(lw.Struct):
    plane: i32
    x: f32
    y: f32
    charge: f32
    number: i32


@lw.kernel(threads=n)
def align(raw: Array[Hit, n], shifts: Array[f32, PLANES], hits: Out[Hit, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        hit = raw[i]
        hits[i] = Hit(plane=hit.plane, x=hit.x - shifts[hit.plane], y=hit.y, charge=hit.charge, number=i32(i))


@lw.parallel
def discriminate(hits: Array[Hit, n], threshold: f32 = 0.3) -> Array[Hit, lw.some(k)]:
    return lw.filter(lambda hit: hit.charge > threshold, hits)


@lw.parallel
def by_plane(hits: Array[Hit, n]) -> tuple[Array[Hit, n], Array[i64, PLANES + 1]]:
    """The hits in order of their planes, and where each plane's begin."""
    counts = lw.hist(add, 0, PLANES + 1, hits.plane, lw.replicate(n, 1))
    return lw.sort(hits, key=lambda hit: hit.plane), lw.exclusive_scan(add, 0, counts)


@lw.func
def is_seed(inner, outer, window):
    """Of the first three planes, any two will do, since a plane sometimes misses a particle."""
    ratio = f32(outer.plane + 1) / f32(inner.plane + 1)
    return inner.plane < outer.plane and lw.hypot(outer.x - ratio * inner.x, outer.y - ratio * inner.y) < window


@lw.kernel(threads=n)
def count_seeds(hits: Array[Hit, n], starts: Array[i64, PLANES + 1], counts: Out[i64, n], window: f32) -> None:
    i = lw.global_idx.x
    if i < n:
        for j in range(i, starts[3]):
            counts[i] += is_seed(hits[i], hits[j], window)


@lw.parallel
def prefix_sum(counts: Array[i64, n]) -> tuple[Array[i64, n], i64]:
    return lw.exclusive_scan(add, 0, counts), lw.sum(counts)


@lw.kernel(threads=n)
def fill_seeds(
    hits: Array[Hit, n],
    starts: Array[i64, PLANES + 1],
    offsets: Array[i64, n],
    total: lw.Size[k],
    seeds: Out[i64, k, 2],
    window: f32,
) -> None:
    i = lw.global_idx.x
    if i < n:
        slot = offsets[i]
        for j in range(i, starts[3]):
            if is_seed(hits[i], hits[j], window):
                seeds[slot, 0], seeds[slot, 1] = i, j
                slot += 1


@lw.kernel(block=128, threads=k * 32)
def follow(
    hits: Array[Hit, n],
    starts: Array[i64, PLANES + 1],
    seeds: Array[i64, k, 2],
    candidates: Out[i32, k, PLANES],
    road: f32 = 0.02,
) -> None:
    """A warp for each seed searches every plane for the hit that is nearest to the line so far."""
    seed, team = lw.global_idx.x // 32, lw.warp().tile(32)
    if seed >= k:
        return
    first, last = hits[seeds[seed, 0]], hits[seeds[seed, 1]]
    for plane in range(PLANES):
        reach = f32(plane - first.plane) / f32(last.plane - first.plane)
        x, y = first.x + reach * (last.x - first.x), first.y + reach * (last.y - first.y)
        best = road, i64(NONE)
        for j in range(starts[plane] + team.rank, starts[plane + 1], 32):
            distance = lw.hypot(hits[j].x - x, hits[j].y - y)
            best = (distance, j) if distance < best[0] else best
        _, nearest = team.reduce(lambda a, b: b if b[0] < a[0] else a, best)
        if nearest != NONE and plane > last.plane:
            last = hits[nearest]
        if team.rank == 0:
            candidates[seed, plane] = NONE if nearest == NONE else hits[nearest].number


@lw.parallel
def select(candidates: Array[i32, n, PLANES], least_hits: i64 = 6) -> Array[i32, lw.some(k), PLANES]:
    return lw.filter(lambda track: lw.sum(track != NONE) >= least_hits, candidates)


@lw.algorithm
def drop_clones(tracks: Array[i32, n, PLANES]) -> Array[i32, lw.some(k), PLANES]:
    """Longer tracks go first, and one that shares more than two hits with those is a clone."""
    used: set[int] = set()
    kept = []
    for row in np.argsort(-(tracks != NONE).sum(axis=1), kind="stable"):
        own = set(tracks[row].tolist()) - {NONE}
        if len(own & used) <= 2:
            used |= own
            kept.append(row)
    return tracks[kept]


@lw.kernel(threads=k)
def fit(hits: Array[Hit, n], tracks: Array[i32, k, PLANES], states: Out[f32, k, 4], chi2: Out[f32, k]) -> None:
    """A Kalman filter. It gives each track's x and y at the last plane, their slopes, and how well its hits agree."""
    t = lw.global_idx.x
    if t >= k:
        return
    state, misfit = lw.zeros(4, f32), 0.0
    covariance = (lw.eye(4, dtype=f32) * [BEAM, BEAM, SLOPE, SLOPE]) ** 2
    for number in tracks[t]:
        # On the way to the next plane, the slopes add to the positions, and then scatter.
        state[:2] += state[2:]
        covariance[:2] += covariance[2:]
        covariance[:, :2] += covariance[:, 2:]
        covariance[2:, 2:] += SCATTERING**2 * lw.eye(2)
        if number != NONE:
            residual = [hits[number].x, hits[number].y] - state[:2]
            weight = lw.inv(covariance[:2, :2] + RESOLUTION**2 * lw.eye(2))
            gain = covariance[:, :2] @ weight
            state += gain @ residual
            covariance -= gain @ covariance[:2]
            misfit += residual @ weight @ residual
    states[t], chi2[t] = state, misfit


finder = lw.Sequence(
    inputs={"raw": Array[Hit, n]},
    steps=[
        lw.step(align, raw="raw", shifts=SHIFTS, hits="aligned"),
        lw.step(discriminate, hits="aligned").to("signals"),
        lw.step(by_plane, hits="signals").to("hits", "starts"),
        lw.step(count_seeds, hits="hits", starts="starts", counts="counts", window=0.08),
        lw.step(prefix_sum, counts="counts").to("offsets", "total"),
        lw.step(fill_seeds, hits="hits", starts="starts", offsets="offsets", total="total", window=0.08).to("seeds"),
        lw.step(follow, hits="hits", starts="starts", seeds="seeds").to("candidates"),
        lw.step(select, candidates="candidates").to("long"),
        lw.step(drop_clones, tracks="long").to("tracks"),
        lw.step(fit, hits="aligned", tracks="tracks").to("states", "chi2"),
    ],
    outputs=["tracks", "states", "chi2"],
)


def generate(seed, particles=60, noise=400):
    """One event's hits, and the particle that made each, which is `NONE` for noise."""
    random = np.random.default_rng(seed)
    origins, slopes = random.normal(0, BEAM, (particles, 2)), random.uniform(-0.3, 0.3, (particles, 2))
    particle, plane = np.nonzero(random.random((particles, PLANES)) < 0.97)
    points = origins[particle] + slopes[particle] * (plane[:, None] + 1) + random.normal(0, RESOLUTION, (len(plane), 2))
    stray = random.integers(0, PLANES, noise)
    points = np.concatenate([points, random.uniform(-0.3, 0.3, (noise, 2)) * (stray[:, None] + 1)])
    hits = np.zeros(len(points), Hit.dtype)
    hits["plane"] = np.concatenate([plane, stray])
    hits["x"], hits["y"] = points[:, 0] + SHIFTS[hits["plane"]], points[:, 1]
    hits["charge"] = np.concatenate([random.normal(1, 0.2, len(plane)), random.exponential(0.3, noise)])
    order = random.permutation(len(hits))
    return hits[order], np.concatenate([particle, np.full(noise, NONE)])[order]


def score(tracks, truth):
    """The share of particles that were found, and of tracks that are true: 70% of their hits are one particle's."""
    found = []
    for track in tracks:
        owners, counts = np.unique(truth[track[track != NONE]], return_counts=True)
        if counts.max() >= 0.7 * counts.sum() and owners[counts.argmax()] != NONE:
            found.append(owners[counts.argmax()])
    return len(set(found)) / (truth.max() + 1), len(found) / max(len(tracks), 1)


def main(path="tracks.png"):
    from matplotlib.figure import Figure

    events = [generate(seed) for seed in range(20)]
    results = list(finder.map([{"raw": hits} for hits, _ in events]))
    scores = [score(result["tracks"], truth) for result, (_, truth) in zip(results, events, strict=True)]
    efficiency, purity = np.mean(scores, 0)
    print(f"found {efficiency:.1%} of the particles, and {purity:.1%} of the tracks are true")
    per_hit = np.concatenate([result["chi2"] / (result["tracks"] != NONE).sum(axis=1) for result in results])
    print(f"the median chi-square of a hit is {np.median(per_hit):.2f}, for 2 degrees of freedom")

    hits, states, figure = events[0][0], results[0]["states"], Figure(figsize=(9, 6), layout="constrained")
    z, x = hits["plane"] + 1, hits["x"] - SHIFTS[hits["plane"]]
    axes = figure.add_subplot(xlabel="plane", ylabel="x", title=f"{len(states)} fitted tracks among {len(hits)} hits")
    axes.scatter(z, x, s=6, color="grey")
    for end, _, slope, _ in states:
        axes.plot([0, PLANES], [end - PLANES * slope, end], linewidth=0.8)
    figure.savefig(path)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
