"""No launch has too many work-items, or takes too long for a GPU that drives a display."""

from pathlib import Path

import pytest
from planning import CUBE, Refused

TINY = {"batches": 70_000_000, "m": 2, "n": 2, "k": 2}


def name(arguments):
    return "-".join(map(str, arguments.values()))


@pytest.mark.parametrize(
    "arguments",
    [
        TINY,
        TINY | {"dtype": "uint8", "every_term": 1, "device": "without_mma"},
        TINY | {"dtype": "int8", "kernel": "blocks_1x4x8_both_packed"},
        TINY | {"dtype": "complex64", "matmul": "complex64", "batches": 20_000_000},
        TINY | {"dtype": "int16", "matmul": "float32", "batches": 20_000_000},
        {"topk": 1, "dtype": "int8", "m": 200_000_000, "n": 2, "kernel": "single_group"},
        {"format": "symmetric", "quantize_x": 1, "m": 100_000_000, "n": 1, "k": 2},
    ],
    ids=name,
)
def test_work_items_are_counted_in_32_bits(plan, arguments):
    steps = plan(**{"device": "generic", **arguments}).steps
    assert any(step.groups * step.group_size >= 2**32 for step in steps)
    assert all(min(step.groups, step.most_groups) * step.group_size < 2**32 for step in steps)


def test_a_kernel_finds_its_work_by_its_place_in_the_whole_grid():
    """NVIDIA's resident work-groups, and the kernels that fill an index, take one launch."""
    kernels = Path(__file__).parents[2] / "kernels"
    users = {
        path.relative_to(kernels) for path in kernels.rglob("*.cl") if "get_group_id" in path.read_text()
    }
    assert {path.as_posix() for path in users if path.parts[0] not in ("nvidia", "search")} == {
        "common/types.cl"
    }


# The most multiplications in a nanosecond: of a GTX 1080, whose facts "pascal" has.
PEAK = {"float32": 4400, "float64": 140}


@pytest.mark.parametrize("dtype", PEAK)
@pytest.mark.parametrize(
    ("m", "n", "k", "batches"), [(16000, 16000, 16000, 1), (512, 512, 500_000, 1), (2, 2, 2, 60_000_000)]
)
def test_a_watched_launch_is_short_even_at_a_fifth_of_the_peak(plan, dtype, m, n, k, batches):
    planned = plan(device="pascal", watchdog=1, dtype=dtype, m=m, n=n, k=k, batches=batches)
    tile_m, tile_n, tile_k = map(int, planned.kernel.split("_")[1].split("x"))
    step = next(step for step in planned.steps if step.entry.startswith("multiply"))
    multiplies = min(step.groups, step.most_groups) * tile_m * tile_n * max(k / planned.splits, tile_k)
    assert multiplies / (PEAK[dtype] / 5) < 0.5e9


def test_a_work_group_that_is_too_long_alone_has_k_split(plan):
    deep = {
        "device": "generic",
        "dtype": "float64",
        "m": 64,
        "n": 64,
        "k": 1 << 22,
        "kernel": "tiled_32x32x16/1",
    }
    assert plan(**deep).splits == 1
    assert plan(watchdog=1, **deep).splits > 64


def test_rough_times_follow_the_dtype_and_the_padding(plan):
    def rough_ns(dtype="float32", side=32):
        shape = {"batches": 100_000, "m": side, "n": side, "k": side // 2}
        return plan(device="generic", kernel="tiled_32x32x16/1", dtype=dtype, **shape).steps[-1].rough_ns

    assert rough_ns(side=2) == rough_ns()
    assert rough_ns("float64") >= 16 * rough_ns()


def test_persistent_work_groups_give_way_only_where_they_are_watched_and_long(plan):
    large = {"dtype": "float16", "m": 65536, "n": 65536, "k": 65536}
    assert plan(watchdog=1, dtype="float16", **CUBE).kernel.startswith("wgmma")
    assert plan(**large).kernel.startswith("wgmma")
    step = plan(watchdog=1, **large).steps[-1]
    assert step.entry == "multiply_mma" and step.most_groups < step.groups


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_device_without_a_watchdog_takes_long_work_in_one_launch(plan, dtype):
    assert all(step.groups <= step.most_groups for step in plan(dtype=dtype, m=40000, n=40000, k=40000).steps)


def test_work_that_cannot_be_cut_is_refused(plan):
    with pytest.raises(Refused, match="may reset generic after 2 s"):
        plan(device="generic", watchdog=1, dtype="float64", window=999, m=64, n=2, k=2, groups=2)


def test_parts_give_the_bits_of_the_whole_and_resident_calls_do_not_wait(run_with_shim):
    assert run_with_shim("in_parts.py") == ["right"] * 5
