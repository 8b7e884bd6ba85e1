"""Measure the timings of a GPU's rules with the tuner, and print them as rows for a rules_*.c."""

import argparse
import json
from pathlib import Path

import numpy as np
from operands import Array

import clgemm
from clgemm import _tuner

# As in csrc/plan/select/estimate.c.
SPLIT_FLOOR_NS, SPLIT_LAUNCH_NS, SPLIT_NS_PER_SUM = 13500, 3000, 0.003
# Between one kernel's end and the next one's start. It is the same for every variant, so no rule holds it.
GAP_NS = 2000
# How much slower than at its best the host may enqueue a kernel.
HOST_FACTOR = 1.5
# One variant is timed in the first of these in which it appears.
ARITHMETICS = [("float32", "highest"), ("int8", "highest"), ("float32", "high")]


def measure(largest: int) -> dict[str, list[list[float]]]:
    """For each variant, rows of tiles per compute unit, steps of K, partial sums, and nanoseconds."""
    device = clgemm.default_device()
    units = device._details["compute_units"]
    shapes = np.exp(np.random.default_rng(2).uniform(np.log(64), np.log(largest), (100, 3))).astype(int)
    samples: dict[str, list[list[float]]] = {}
    for dtype, precision in ARITHMETICS:
        listed = clgemm.kernels("gemm" if dtype == "float32" else "gemmlowp", dtype, precision=precision)
        variants = [v for v in listed if v.name not in samples and not v.name.startswith("blocks")]
        for m, n, k in shapes.tolist() if variants else []:
            # Rows of whole chunks need no copy, whose time is no part of the model.
            k = k // 16 * 16
            product = _tuner._Product((m, n, k, 1), dtype, precision, True, device)
            for variant in variants:
                tile_m, tile_n, tile_k = variant._tile
                rows = samples.setdefault(variant.name, [])
                for name, seconds in _tuner.screen(product, variant).items():
                    steps = -(-k // (tile_k * int(name.partition("/")[2] or 1)))
                    splits = -(-k // (tile_k * steps))
                    tiles = -(-m // tile_m) * -(-n // tile_n) * splits
                    rows.append([-(-tiles // units), steps, (splits > 1) * splits * m * n, seconds * 1e9])
    return {name: rows for name, rows in samples.items() if rows}


def errors(rows: Array, side_by_side: int, timings: Array) -> Array:
    """The mean error in log time, for each row of (step_ns, lone_step_ns, tile_ns)."""
    tiles, steps, sums, measured = rows.T
    step_ns, lone_step_ns, tile_ns = timings.T[:, :, None]
    rounds, rest = np.divmod(tiles, side_by_side)
    per_step = rounds * np.maximum(step_ns * side_by_side, lone_step_ns)
    per_step += (rest > 0) * np.maximum(step_ns * rest, lone_step_ns)
    ns = steps * per_step + tile_ns * tiles + GAP_NS
    split_ns = np.maximum(ns + SPLIT_LAUNCH_NS + SPLIT_NS_PER_SUM * sums, SPLIT_FLOOR_NS)
    # The shortest products take as long as the host needs to enqueue them, which only bounds their own time.
    floor = np.where(sums > 0, 2, 1) * HOST_FACTOR * measured.min()
    foreseen = np.where(sums > 0, split_ns, ns)
    return np.abs(np.log(np.maximum(foreseen, floor) / np.maximum(measured, floor))).mean(axis=1)


def fit(rows: Array, side_by_side: int) -> tuple[float, int, list[int]]:
    """Search at random, ever closer to the best timings so far."""
    rng, best = np.random.default_rng(0), np.array([300.0, 500.0, 1000.0])
    for spread in np.geomspace(2, 0.01, 24):
        trials = np.vstack([best, best * np.exp(spread * rng.standard_normal((200, 3)))])
        best = trials[errors(rows, side_by_side, trials).argmin()]
    best[side_by_side > 1 : 2] = best[:2].max()
    return errors(rows, side_by_side, best[None])[0], side_by_side, best.round().astype(int).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=12000, help="side of a product (default: 12000)")
    parser.add_argument("--samples", type=Path, help="a file that keeps the measurements for the next run")
    options = parser.parse_args()
    if options.samples and options.samples.exists():
        samples = json.loads(options.samples.read_text())
    else:
        samples = measure(options.largest)
    if options.samples:
        options.samples.write_text(json.dumps(samples))
    for name, rows in samples.items():
        error, side_by_side, timings = min(fit(np.array(rows), count) for count in (1, 2, 3, 4, 6, 8))
        numbers = ", ".join(map(str, [side_by_side, *timings]))
        print(f'{{TIMED("{name}", ARITHMETIC, {numbers})}}, /* mean error {error:.0%} */')


if __name__ == "__main__":
    main()
