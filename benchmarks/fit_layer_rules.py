"""Time the layers' tensor-core variants in CUDA graphs, judge the rules' choices, and fit the estimate.

It needs an NVIDIA GPU with PyTorch, and SciPy. Another seed gives shapes that no fit has seen.
"""

import argparse
import functools
import json
import multiprocessing
import re
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import resident
from operands import Array, random
from scipy.optimize import least_squares

import clgemm
from clgemm import quant

CSRC = Path(__file__).parents[1] / "csrc"
CONSTANTS = {
    name: float(value)
    for name, value in re.findall(
        r"#define (\w+) ([\d.]+)", (CSRC / "plan/select/estimate_layer.c").read_text()
    )
}
RULES = {
    name: (float(step), float(tile))
    for name, step, tile in re.findall(
        r'TIMED_LAYER\("(\w+)", \w+, ([\d.]+), (\d+)', (CSRC / "targets/nvidia.c").read_text()
    )
}
TILES = {
    f"{kind.lower()}_{m}x{n}": [int(m), int(n), int(k), int(slices), int(groups)]
    for kind, m, n, k, slices, groups in re.findall(
        r"(W\w+MMA)\((\d+), (\d+), (\d+), (\d+), \d+, (\d+)\)", (CSRC / "plan/select/variants.c").read_text()
    )
}


class Scheme(NamedTuple):
    """The three after `bits` count instructions for a fragment, as clg_decoding_instructions() does."""

    engine: str
    options: dict[str, Any]
    bits: float
    decoding: float
    on_weights: float
    on_accumulators: float
    """For each row of the tile."""
    has_table: bool = False


SCHEMES = {
    "q4_0": Scheme("w4a16", {"format": "q4_0"}, 4.5, 13.5, 8, 0.25),
    "q4_k": Scheme("w4a16", {"format": "q4_k"}, 4.6, 16, 12, 0.5),
    "q6_k": Scheme("w4a16", {"format": "q6_k"}, 6.6, 25, 8, 0.5),
    "q8_0": Scheme("w4a16", {"format": "q8_0"}, 8.5, 9.5, 8, 0.25),
    "iq4_xs": Scheme("w4a16", {"format": "iq4_xs"}, 4.3, 16.5, 8, 0.25, has_table=True),
    "qoq": Scheme("w4a8", {"format": "qoq"}, 4.1, 14, 0, 0),
    "W4A8": Scheme("w4a8", {"bits": 4, "symmetric": True, "axis": 0, "block": 128}, 4.3, 14, 0, 0.375),
    "W8A8": Scheme("w8a8", {"symmetric": True, "axis": 1}, 8, 0, 0, 0),
}


class Case(NamedTuple):
    scheme: str
    m: int
    n: int
    k: int
    variant: str
    splits: int


def instructions(case: Case) -> float:
    scheme, rows = SCHEMES[case.scheme], TILES[case.variant][0]
    on_accumulators = scheme.on_accumulators * rows
    if scheme.engine != "w4a16":
        return scheme.decoding + on_accumulators
    return scheme.decoding + min(scheme.on_weights, np.inf if "wgmma" in case.variant else on_accumulators)


def has_two_stages(case: Case) -> bool:
    """Of wgmma, as size_pipeline() finds. Only float activations come so low."""
    scheme, (m, n, k, slices, side_by_side) = SCHEMES[case.scheme], TILES[case.variant]
    room_kib = 228 // side_by_side - 2 - 32 * scheme.has_table
    slice_kib = np.ceil((2 * m * k + n * k * scheme.bits / 8) / 1024)
    return case.variant.startswith("w4a16_wgmma") and 2 <= room_kib / slice_kib / slices < 3


def estimator(cases: list[Case], units: int) -> Any:
    """clg_estimate_layer_ns() of all the cases, as a function of the constants and the rules' timings."""
    m, n, k, splits = np.array([(each.m, each.n, each.k, each.splits) for each in cases], float).T
    tile_m, tile_n, tile_k, slices, side_by_side = np.array([TILES[each.variant] for each in cases]).T
    rule = np.array([list(RULES).index(each.variant) for each in cases])
    column_bytes, decoding = np.array(
        [(SCHEMES[each.scheme].bits / 8, instructions(each)) for each in cases]
    ).T
    uses_wgmma = np.array(["wgmma" in each.variant for each in cases])
    two_stages = np.array([*map(has_two_stages, cases)])
    a_bytes = np.array([2 if each.variant.startswith("w4a16") else 1 for each in cases])
    tiles, rows, stage_k = np.ceil(m / tile_m) * np.ceil(n / tile_n), np.minimum(m, tile_m), tile_k * slices
    split_tiles = tiles % units * (splits > 1)
    waves, groups = (
        np.ceil((tiles - split_tiles) / units),
        np.minimum(tiles + split_tiles * (splits - 1), units),
    )
    all_waves, busy = waves + (splits > 1), groups / units
    shares_units = (side_by_side > 1) & (all_waves > 1)
    unit_k = (waves * np.ceil(k / stage_k) + (splits > 1) * np.ceil(k / splits / stage_k)) * stage_k

    def soft_max(a: Array, b: Array) -> Array:
        return (a**4 + b**4) ** 0.25

    def estimate(parameters: Array) -> Array:
        c = dict(zip(CONSTANTS, parameters, strict=False))
        step_ns, tile_ns = parameters[len(c) :].reshape(-1, 2)[rule].T
        sharing = np.where(shares_units, c["SHARED_UNIT"], 1)
        fragment_ns = np.maximum(
            c["FRAGMENT_ROW_NS"] * tile_m, (step_ns + c["INSTRUCTION_NS"] * decoding) * sharing
        )
        loading_ns = (tile_n * column_bytes + rows * a_bytes) / c["UNIT_BYTES_PER_NS"]
        unit_ns = unit_k * soft_max(fragment_ns * tile_n * a_bytes / 2048, loading_ns)
        unit_ns *= np.where(two_stages, c["TWO_STAGES"], 1)
        quantizer_ns = c["QUANTIZER_NS"] + np.where(
            uses_wgmma & (m <= np.minimum(4 * tiles, 128)),
            c["FUSED_ROW_NS"] * (np.ceil(m / groups) - 1) * np.ceil(k / 8192),
            c["QUANTIZER_NS_PER_VALUE"] * m * k,
        )
        memory_ns = n * k * column_bytes / c["MEMORY_BYTES_PER_NS"] * (1 + c["IDLE_UNITS_LOSS"] * (1 - busy))
        return (
            c["START_NS"]
            + (side_by_side == 1) * c["LATE_START_NS"] * busy
            + (a_bytes == 1) * quantizer_ns
            + soft_max(unit_ns, memory_ns)
            + np.where(shares_units, 1 + c["SHARED_ENDS"] * (all_waves - 1), all_waves) * tile_ns
            + (splits > 1) * (c["SPLIT_NS"] + c["SPLIT_NS_PER_SUM"] * split_tiles * splits * rows * tile_n)
        )

    return estimate


PARAMETERS = np.array([*CONSTANTS.values(), *np.ravel([*RULES.values()])])


def rivals(scheme: str, m: int, n: int, k: int, units: int) -> list[Case]:
    """The variants and splits that today's estimate puts within a third of its best."""
    cases = []
    for variant in (name for name in RULES if name.startswith(SCHEMES[scheme].engine)):
        tile_m, tile_n, tile_k, slices, side_by_side = TILES[variant]
        waves, last_wave = divmod(-(-m // tile_m) * -(-n // tile_n), units)
        may_split = last_wave and not (waves == 1 and side_by_side > 1)
        usable = units - (side_by_side > 1) * (units // 32)
        most = max(min(usable // last_wave, k // (tile_k * slices), 16), 1) if may_split else 1
        cases += [Case(scheme, m, n, k, variant, splits) for splits in {1, -(-most // 2), most}]
    ns = estimator(cases, units)(PARAMETERS)
    return [case for case, own in zip(cases, ns, strict=True) if own < 4 / 3 * ns.min()]


def cuda_units() -> int:
    clgemm.set_default_device("cuda")
    return int(clgemm.default_device()._details["compute_units"])


def measure(name: str, count: int, seed: int, quiet: Any) -> list[list[Any]]:
    """Rows of a case and its nanoseconds. A variant of None is the rules' own choice."""
    import cuda_graph

    units = cuda_units()
    scheme, rng, rows = SCHEMES[name], np.random.default_rng([seed, list(SCHEMES).index(name)]), []
    dtype, quantize_x = ("bfloat16", None) if scheme.engine == "w4a16" else ("float16", "int8")
    for _ in range(count):
        most_rows = 128 if scheme.engine == "w8a8" else 2100
        m, n, k = np.exp(rng.uniform(np.log([2, 2, 5]), np.log([most_rows, 72, 72]))).astype(int).tolist()
        n, k = 256 * n, 256 * k
        w, x = resident.weights(n, k, **scheme.options).copies[:12], clgemm.to_device(random((m, k), dtype))
        for case in [(name, m, n, k, None, 0), *rivals(name, m, n, k, units)]:
            layer = functools.partial(
                quant.linear, quantize_x=quantize_x, kernel=case[4] and "{}/{}".format(*case[4:])
            )
            try:
                layer(x, w[0])
            except ValueError:  # This variant does not take the layer.
                continue
            with quiet:
                graph = cuda_graph.Graph(layer, [(x, copy) for copy in w])
                rows.append([*case, min(graph.sample(2) for _ in range(3)) * 1e9])
    return rows


def judge(rows: list[list[Any]]) -> None:
    times: defaultdict[tuple[Any, ...], dict[Any, float]] = defaultdict(dict)
    for *layer, variant, splits, ns in rows:
        times[tuple(layer)][variant and f"{variant}/{splits}"] = ns
    ratios = {layer: each[None] / min(each.values()) for layer, each in times.items() if None in each}
    mean = geometric_mean(ratios.values() or [1])
    print(f"In {len(ratios)} layers, the rules' choice takes {mean:.3f} times as long as the best.")
    for layer in sorted(ratios, key=ratios.__getitem__)[-5:]:
        print(
            f"{ratios[layer]:.2f} at {layer}, whose best is {min(times[layer], key=times[layer].__getitem__)}"
        )


def fit(rows: list[list[Any]], units: int) -> None:
    """What the samples say little of stays near today's value."""
    forced = [row for row in rows if row[4] in RULES]
    estimate, measured = (
        estimator([Case(*row[:-1]) for row in forced], units),
        np.array([row[-1] for row in forced]),
    )

    layer = np.unique([str(row[:4]) for row in forced], return_inverse=True)[1]

    def errors(factors: Array) -> Array:
        return np.log(estimate(PARAMETERS * np.exp(factors)) / measured)

    def losses(factors: Array) -> Array:
        """An error that all of a layer's variants have changes no choice, so it counts for less."""
        each = errors(factors)
        return np.r_[each - 0.7 * (np.bincount(layer, each) / np.bincount(layer))[layer], 0.05 * factors]

    factors = least_squares(losses, np.zeros_like(PARAMETERS), loss="cauchy", f_scale=0.05).x
    before, after = (np.median(np.abs(errors(each))) for each in (0 * factors, factors))
    print(f"The median error of {len(forced)} estimates is {before:.1%}, and with these {after:.1%}:")
    fitted = PARAMETERS * np.exp(factors)
    for name, value in zip(CONSTANTS, fitted, strict=False):
        print(f"#define {name} {value:.4g}")
    for name, (step_ns, tile_ns) in zip(RULES, fitted[len(CONSTANTS) :].reshape(-1, 2), strict=True):
        print(f'{{TIMED_LAYER("{name}", ARITHMETIC, {step_ns:.1f}, {tile_ns:.0f})}},')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=30, help="for each scheme (default: 30)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=Path, help="a file that keeps the measurements for the next run")
    options = parser.parse_args()
    if options.samples and options.samples.exists():
        units, rows = json.loads(options.samples.read_text())
    else:
        units, spawn = cuda_units(), multiprocessing.get_context("spawn")
        # The schemes compile at once, and are timed in turn.
        with spawn.Manager() as manager, spawn.Pool(len(SCHEMES)) as pool:
            each = functools.partial(measure, count=options.layers, seed=options.seed, quiet=manager.Lock())
            rows = [row for of_scheme in pool.map(each, SCHEMES) for row in of_scheme]
    if options.samples:
        options.samples.write_text(json.dumps([units, rows]))
    judge(rows)
    fit(rows, units)


if __name__ == "__main__":
    main()
