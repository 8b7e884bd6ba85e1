"""Plans for devices that are not here, from recorded facts: see c/plan_tool.c."""

import itertools

import numpy as np
import pytest
from planning import CUBE, FAST, HIGH, Refused, Unknown


@pytest.mark.parametrize(
    ("arguments", "kernel"),
    [
        ({"dtype": "int8"}, "wgmma_128x256"),
        ({"dtype": "float16"}, "wgmma_128x256"),
        ({"dtype": "float32"}, "tiled_256x128x8_packed"),
        ({"dtype": "float32", "prepared": 0}, "tiled_256x128x8"),
        ({"dtype": "float32", "precision": HIGH}, "wgmma_3xtf32_128x128"),
        ({"dtype": "float32", "precision": FAST}, "wgmma_128x256"),
        ({"dtype": "bfloat16"}, "wgmma_128x256"),
        ({"dtype": "float8_e4m3fn"}, "wgmma_128x256"),
        ({"dtype": "float8_e4m3fn", "m": 128}, "mma_64x128"),
        ({"dtype": "float8_e4m3fn", "device": "without_wgmma"}, "mma_128x128"),
        ({"dtype": "float32", "m": 1}, "gemv_1x32x256_packed"),
        ({"dtype": "float32", "m": 1, "n": 1024, "k": 1024, "prepared": 0}, "gemv_1x8x1024"),
        ({"dtype": "float64", "m": 3}, "gemv_4x16x256_packed"),
        ({"dtype": "float8_e4m3fn", "precision": FAST}, "wgmma_128x256"),
        ({"dtype": "float4_e2m1fn", "precision": FAST}, "wgmma_128x256"),
        ({"dtype": "float16", "format": "q4_0", "m": 1}, "w4a16_mma_8x32"),
        ({"dtype": "float16", "format": "int4", "m": 1, "n": 14336}, "w4a16_mma_8x64"),
        ({"dtype": "float16", "format": "nf4", "m": 16, "n": 14336}, "w4a16_mma_16x64"),
        ({"dtype": "bfloat16", "format": "nf4", "m": 128, "n": 14336}, "w4a16_wgmma_128x128"),
        ({"dtype": "float16", "format": "q4_0"}, "w4a16_wgmma_256x128"),
        ({"dtype": "bfloat16", "format": "q4_0", "m": 777, "n": 1024, "k": 3072}, "w4a16_wgmma_112x64"),
        # The table of levels leaves that tile only two stages.
        ({"dtype": "bfloat16", "format": "nf4", "m": 777, "n": 1024, "k": 3072}, "w4a16_wgmma_160x128"),
        ({"dtype": "float16", "format": "qoq", "quantize_x": 1, "m": 16}, "w4a8_wgmma_16x64"),
        ({"dtype": "float16", "format": "q4_0", "device": "without_wgmma"}, "w4a16_mma_64x256"),
        ({"dtype": "float16", "format": "q4_0", "spread": 2**40}, "w4a16_wgmma_128x192"),
        ({"dtype": "float16", "format": "int4", "quantize_x": 1}, "w4a8_wgmma_256x128"),
        (
            {"dtype": "float16", "format": "int4", "quantize_x": 1, "device": "without_wgmma"},
            "w4a8_mma_64x256",
        ),
        ({"dtype": "float16", "format": "symmetric", "quantize_x": 1, "m": 16}, "w8a8_wgmma_32x64"),
        ({"dtype": "float16", "format": "int8", "quantize_x": 1}, "wgmma_128x256"),
        ({"dtype": "float32", "format": "q4_0", "m": 1, "device": "tiny"}, "w4a16_gemv128_1"),
        ({"dtype": "float64"}, "mma_fp64_128x64_packed"),
        ({"dtype": "float64", "prepared": 0, "device": "without_wgmma"}, "mma_fp64_128x64"),
        ({"dtype": "float64", "device": "without_large_local"}, "mma_fp64_32x32_packed"),
        ({"dtype": "float64", "device": "without_mma"}, "tiled_64x64x16_packed"),
        ({"dtype": "float16", "prepared": 0}, "wgmma_native_128x256"),
        ({"dtype": "int8", "m": 512, "n": 14336}, "wgmma_128x224"),
        ({"dtype": "int8", "m": 3072, "n": 3072}, "wgmma_pingpong_128x192"),
        ({"dtype": "uint8", "m": 3072, "n": 3072, "every_term": 1}, "wgmma_128x192"),
        ({"dtype": "int8", "m": 16}, "mma_skinny_16x32"),
        ({"dtype": "int8", "m": 16, "n": 14336}, "wgmma_64x128"),
        ({"dtype": "int8", "m": 16, "n": 14336, "device": "without_wgmma"}, "mma_skinny_16x32"),
        ({"dtype": "int8", "device": "amx"}, "amx512_32_packed"),
        ({"dtype": "int8", "device": "amx", "m": 4}, "vnni512_12_packed"),
        ({"dtype": "int8", "m": 128}, "wgmma_64x64"),
        ({"dtype": "int8", "device": "without_wgmma"}, "mma_128x128"),
        ({"dtype": "float32", "precision": HIGH, "device": "without_wgmma"}, "tiled_256x128x8_packed"),
        ({"dtype": "int8", "device": "without_large_local"}, "mma_64x64"),
        ({"dtype": "int8", "device": "without_mma"}, "tiled_256x128x8_packed"),
        ({"dtype": "int8", "device": "t4"}, "turing_128x128"),
        ({"dtype": "float16", "device": "t4", "format": "nf4"}, "turing_128x128"),
        ({"dtype": "float16", "device": "t4", "format": "nf4", "spread": 2**40}, "tiled_256x128x8"),
        ({"dtype": "bfloat16", "device": "t4"}, "tiled_256x128x8_packed"),
        ({"device": "pascal", "format": "q4_0", "quantize_x": 1}, "w4a8_tiled_128x64"),
        ({"device": "sdot4", "format": "q8_0", "quantize_x": 1, "m": 1}, "w4a8_gemv_1x256"),
        ({"device": "sdot4", "format": "q4_0", "quantize_x": 2}, "tiled_256x128x8"),
        ({"device": "generic", "format": "q4_0", "quantize_x": 1}, "tiled_256x128x8"),
        ({"dtype": "float16", "device": "generic", "prepared": 0}, "tiled_256x128x8"),
        ({"dtype": "float32", "device": "tiny", "prepared": 0}, "blocks_4x8x4"),
    ],
)
def test_choices_and_fall_backs(plan, arguments, kernel):
    assert plan(**{**CUBE, **arguments}).kernel == kernel


def test_a_deep_product_with_few_tiles_is_split(plan):
    assert plan(dtype="float16", m=256, n=256, k=65536, prepared=1).splits >= 4
    assert plan(dtype="float16", m=1, n=256, k=16384, format="q4_0").splits >= 4
    assert plan(dtype="float16", **CUBE).entries == ["multiply_wgmma"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_plain_operands_are_read_in_place_either_way_round(plan, dtype):
    for a_transposed, b_transposed in itertools.product([0, 1], repeat=2):
        orders = {"a_transposed": a_transposed, "b_transposed": b_transposed}
        assert len(plan(dtype=dtype, m=4000, n=4008, k=4016, batches=2, **orders).entries) == 1


def test_fp8_is_widened_unless_its_own_tensor_cores_are_allowed(plan):
    assert plan(dtype="float8_e4m3fn", **CUBE).entries == ["pack", "pack", "multiply_wgmma"]
    assert plan(dtype="float8_e4m3fn", precision=FAST, **CUBE).entries == ["multiply_wgmma"]


def test_an_unaligned_b_is_copied_only_where_that_pays(plan):
    assert plan(dtype="float16", m=4096, n=4095, k=4096).entries == ["pack", "multiply_wgmma"]
    assert "pack" not in plan(dtype="float16", m=4, n=4095, k=4096).entries


@pytest.mark.parametrize("precision", [HIGH, FAST])
@pytest.mark.parametrize("b", [{}, *({"prepared": 1, "prepared_for": level} for level in (0, HIGH, FAST))])
def test_few_rows_copy_nothing_for_less_precision(plan, precision, b):
    for m, n, k in [(1, 4096, 4096), (16, 11008, 4096), (48, 1000, 8000)]:
        assert "pack" not in plan(dtype="float32", m=m, n=n, k=k, precision=precision, **b).entries
    assert plan(dtype="float32", m=8192, n=4096, k=4096, precision=precision, **b).kernel.startswith("wgmma")


@pytest.mark.parametrize("device", ["h100", "t4", "generic", "avx512"])
@pytest.mark.parametrize(
    "rows", [{}, {"quantize_x": 1}, {"x_format": "nvfp4"}, {"x_format": "mxint8"}], ids=str
)
def test_one_launch_rotates_and_quantizes(plan, device, rows):
    for name, m in itertools.product(["symmetric", "q4_0", "nvfp4"], [1, 2048]):
        layer = {"device": device, "dtype": "float16", "format": name, "m": m, "n": 4096, "k": 4096, **rows}
        scaled = plan(**layer, input_scale=1).entries
        assert (
            plan(**layer, rotation=128).entries
            == plan(**layer, rotation=128, input_scale=1).entries
            == scaled
        )


@pytest.mark.parametrize(
    ("device", "name", "x_format", "family"),
    [
        ("h100", "q4_0", "mxint8", "w4a8"),
        ("h100", "mxfp8", "mxfp8", "w4a8"),
        ("h100", "qoq", "mxint8", "w4a16"),
        ("h100", "nvfp4", "nvfp4", "w4a16"),
        ("sdot4", "q4_0", "mxint8", "w4a8"),
    ],
)
def test_block_scaled_rows_stay_codes_where_blocks_line_up(plan, device, name, x_format, family):
    layer = plan(device=device, dtype="float16", format=name, x_format=x_format, m=16, n=4096, k=4096)
    assert layer.kernel.startswith(family)


def test_activations_are_quantized_and_multiplied_in_one_plan(plan):
    layer = plan(dtype="float16", format="int8", quantize_x=1, **CUBE)
    assert layer.entries == ["prepare_activations", "multiply_wgmma"]
    for name, m in itertools.product(["symmetric", "int4"], [1, 32, 128]):
        layer = plan(dtype="float16", format=name, quantize_x=1, m=m, n=14336, k=4096)
        assert layer.entries == ["multiply_mixed_input"]


@pytest.mark.parametrize("device", ["h100", "without_wgmma", "without_large_local"])
@pytest.mark.parametrize("name", ["int4", "nf4", "nvfp4", "q4_1", "q5_0", "mxfp6", "mxfp8", "int8"])
def test_a_layer_holds_only_its_activations_and_partial_sums(plan, device, name):
    n, k = 11008, 4096
    for m, dtype, quantize_x in itertools.product([1, 100, 4096], ["float16", "bfloat16"], [0, 1]):
        layer = plan(device=device, dtype=dtype, format=name, quantize_x=quantize_x, m=m, n=n, k=k)
        rows = quantize_x * 2 * (m + 127) * k
        sums = min(4 * m * (n + 192) * layer.splits, 132 << 17) * (layer.splits > 1)
        assert layer.workspace <= rows + sums + (64 << 10) and "dequantize_weights" not in layer.entries


@pytest.mark.parametrize("device", ["t4", "pascal", "sudot4", "generic"])
@pytest.mark.parametrize("name", ["int4", "nf4", "nvfp4", "q5_0", "mxfp8", "int8"])
def test_ordinary_gpus_dequantize_nothing(plan, device, name):
    """Rows that no kernel multiplies as codes are kept as the float32 that those stand for."""
    n, k = 11008, 4096
    for m, dtype, quantize_x in itertools.product([1, 100, 4096], ["float16", "float32"], [0, 1]):
        layer = plan(device=device, dtype=dtype, format=name, quantize_x=quantize_x, m=m, n=n, k=k)
        rows, sums = quantize_x * 4 * m * k, 4 * m * n * layer.splits * (layer.splits > 1)
        assert layer.workspace <= rows + sums + (64 << 10) and "dequantize_weights" not in layer.entries


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_prepared_weights_are_never_packed_again_and_memory_is_bounded(plan, rng, dtype):
    size = np.dtype(dtype).itemsize
    for m, n, k in np.exp(rng.uniform(0, np.log(10000), (30, 3))).astype(int):
        assert "pack" not in plan(dtype=dtype, m=m, n=n, k=k * 16 % 2**16, prepared=1).entries
        unprepared = plan(dtype=dtype, m=m, n=n, k=k)
        copies = (m + n + 128) * (k * size + 128)
        sums = 4 * m * (n + 16) * unprepared.splits * (unprepared.splits > 1)
        assert unprepared.workspace <= copies + sums + (64 << 10)


@pytest.mark.parametrize(
    ("rows", "n", "k", "kernel"),
    [(1, 2**24, 100, "select_group"), (4096, 1000, 5, "single_group"), (1, 2**20, 2**19, "radix_sort_group")],
)
def test_topk_choices(plan, rows, n, k, kernel):
    assert plan(topk=1, m=rows, n=n, k=k).kernel == kernel


@pytest.mark.parametrize("kind", [{"dtype": "float16"}, {"dtype": "float16", "format": "symmetric"}])
def test_a_search_on_tensor_cores_keeps_one_score_in_32(plan, kind):
    search = plan(search=0, best=10, m=1024, n=1_000_000, k=384, **kind)
    assert (
        search.kernel.startswith("wgmma") and "pack" not in search.entries and search.workspace <= 128 << 20
    )


@pytest.mark.parametrize(
    "mistake",
    [
        "format=q4_2",
        "dtype=half",
        "matmul=half",
        "device=a100",
        "fromat=q4_0",
        "m=4k",
        "m=",
        "precision=3",
        "topk=2",
        "prepared=2",
        "search=3",
    ],
)
def test_the_tool_refuses_what_it_does_not_know(plan, mistake):
    with pytest.raises(Unknown):
        plan(**dict([mistake.split("=")]))


@pytest.mark.parametrize("spread", [0, 2**26], ids=["unknown", "too wide"])
def test_weights_are_rounded_to_float16_only_if_their_scales_fit(plan, spread):
    """float16's normal numbers span 2^30, less two bits of room, and 4-bit levels take four."""
    layer = {"device": "avx512", "format": "q4_0", "kernel": "blocks_4x8x4", "n": 64, "k": 64}
    assert "dequantize_weights" in plan(dtype="float16", spread=2**23, **layer).entries
    assert "dequantize_weights" in plan(dtype="bfloat16", spread=spread, **layer).entries
    with pytest.raises(Refused, match="span more than x's dtype holds"):
        plan(dtype="float16", spread=spread, **layer)


@pytest.mark.parametrize(
    ("arguments", "instruction_type"),
    [
        ({"dtype": "float8_e4m3fn"}, "f16"),
        ({"dtype": "float8_e4m3fn", "precision": FAST}, "e4m3"),
        ({"dtype": "float16", "format": "fp8_e4m3", "quantize_x": 2}, "e4m3"),
    ],
)
def test_wgmma_multiplies_the_type_that_it_loads(plan, tmp_path, arguments, instruction_type):
    steps = plan(**{**CUBE, **arguments}, device="h100", programs=tmp_path).steps
    source = (tmp_path / f"{len(steps) - 1}.cl").read_text()
    assert steps[-1].entry == "multiply_wgmma" and f"#define A_PTX {instruction_type}\n" in source
    assert f"#define A_T {'half' if instruction_type == 'f16' else 'e4m3'}bits\n" in source
