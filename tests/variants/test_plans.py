"""Plans for devices that are not here, from recorded facts: see c/plan_tool.c."""

import itertools
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

CUBE = {"m": 4096, "n": 4096, "k": 4096, "prepared": 1}
HIGH, FAST = 1, 2
LIBCLC = Path("/usr/lib/clc/nvptx64--nvidiacl.bc")


@pytest.fixture
def plan(built):
    def make(**arguments):
        command = [built("plan_tool"), *(f"{key}={value}" for key, value in arguments.items())]
        head, *steps = (line.split() for line in subprocess.check_output(command, text=True).splitlines())
        return SimpleNamespace(
            kernel=head[0],
            workspace=int(head[1]),
            splits=int(head[2]),
            entries=[step[0] for step in steps],
            steps=steps,
        )

    return make


@pytest.mark.parametrize(
    ("arguments", "kernel"),
    [
        ({"dtype": "int8"}, "wgmma_128x256"),
        ({"dtype": "float16"}, "wgmma_128x256"),
        ({"dtype": "float32"}, "tiled_256x128x8_packed"),
        ({"dtype": "float32", "prepared": 0}, "tiled_256x128x8"),
        ({"dtype": "float32", "precision": HIGH}, "wgmma_split_128x128"),
        ({"dtype": "float32", "precision": FAST}, "wgmma_128x256"),
        ({"dtype": "bfloat16"}, "wgmma_128x256"),
        ({"dtype": "float8_e4m3fn"}, "mma_128x128"),
        ({"dtype": "float8_e4m3fn", "precision": FAST}, "wgmma_128x256"),
        ({"dtype": "float4_e2m1fn", "precision": FAST}, "mma_128x128"),
        ({"dtype": "float16", "format": "q4_0", "m": 1}, "weights_stream_8x16"),
        ({"dtype": "float16", "format": "int4", "m": 1, "n": 14336}, "weights_mma_16x128"),
        ({"dtype": "float16", "format": "nf4", "m": 16, "n": 14336}, "weights_mma_16x128"),
        ({"dtype": "bfloat16", "format": "nf4", "m": 128, "n": 14336}, "weights_wgmma_128x128"),
        ({"dtype": "float16", "format": "q4_0"}, "weights_wgmma_256x128"),
        ({"dtype": "float16", "format": "q4_0", "device": "without_wgmma"}, "weights_mma_64x256"),
        ({"dtype": "float16", "format": "q4_0", "spread": 2**40}, "weights_wgmma_128x128"),
        ({"dtype": "float16", "format": "int4", "quantize_x": 1}, "dots_wgmma_256x128"),
        (
            {"dtype": "float16", "format": "int4", "quantize_x": 1, "device": "without_wgmma"},
            "dots_mma_64x256",
        ),
        ({"dtype": "float16", "format": "symmetric", "quantize_x": 1, "m": 32}, "bytes_wgmma_64x64"),
        ({"dtype": "float16", "format": "int8", "quantize_x": 1}, "wgmma_128x256"),
        ({"dtype": "float32", "format": "q4_0", "m": 1, "device": "tiny"}, "weights128_1"),
        ({"dtype": "float64"}, "mma_doubles_128x64_packed"),
        ({"dtype": "float64", "prepared": 0, "device": "without_wgmma"}, "mma_doubles_128x64"),
        ({"dtype": "float64", "device": "without_large_local"}, "mma_doubles_32x32_packed"),
        ({"dtype": "float64", "device": "without_mma"}, "tiled_64x64x16_packed"),
        ({"dtype": "float16", "prepared": 0}, "wgmma_native_128x256"),
        ({"dtype": "int8", "m": 512, "n": 14336}, "wgmma_128x224"),
        ({"dtype": "int8", "m": 3072, "n": 3072}, "wgmma_turns_128x192"),
        ({"dtype": "uint8", "m": 3072, "n": 3072, "every_term": 1}, "wgmma_128x192"),
        ({"dtype": "int8", "m": 16}, "few_rows_16x32"),
        ({"dtype": "int8", "m": 16, "n": 14336}, "wgmma_64x128"),
        ({"dtype": "int8", "m": 16, "n": 14336, "device": "without_wgmma"}, "few_rows_16x32"),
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
        ({"device": "pascal", "format": "q4_0", "quantize_x": 1}, "dots_tiled_128x64"),
        ({"device": "sdot4", "format": "q8_0", "quantize_x": 1, "m": 1}, "dots_1x256"),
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


def test_an_unaligned_b_is_copied_only_where_that_pays(plan):
    assert plan(dtype="float16", m=4096, n=4095, k=4096).entries == ["pack", "multiply_wgmma"]
    assert "pack" not in plan(dtype="float16", m=4, n=4095, k=4096).entries


@pytest.mark.parametrize("precision", [HIGH, FAST])
@pytest.mark.parametrize("b", [{}, *({"prepared": 1, "prepared_for": level} for level in (0, HIGH, FAST))])
def test_few_rows_copy_nothing_for_less_precision(plan, precision, b):
    for m, n, k in [(1, 4096, 4096), (16, 11008, 4096), (48, 1000, 8000)]:
        assert "pack" not in plan(dtype="float32", m=m, n=n, k=k, precision=precision, **b).entries
    assert plan(dtype="float32", m=8192, n=4096, k=4096, precision=precision, **b).kernel.startswith("wgmma")


def test_rows_are_quantized_and_multiplied_in_one_plan(plan):
    layer = plan(dtype="float16", format="int8", quantize_x=1, **CUBE)
    assert layer.entries == ["prepare_rows", "multiply_wgmma"]
    for name, m in itertools.product(["symmetric", "int4"], [1, 32, 128]):
        layer = plan(dtype="float16", format=name, quantize_x=1, m=m, n=14336, k=4096)
        assert layer.entries == ["multiply_layer_tiles"]


@pytest.mark.parametrize("device", ["h100", "without_wgmma", "without_large_local"])
@pytest.mark.parametrize("name", ["int4", "nf4", "nvfp4", "q4_1", "q5_0", "mxfp6", "mxfp8", "int8"])
def test_a_layer_holds_only_its_rows_and_partial_sums(plan, device, name):
    n, k = 11008, 4096
    for m, dtype, quantize_x in itertools.product([1, 100, 4096], ["float16", "bfloat16"], [0, 1]):
        layer = plan(device=device, dtype=dtype, format=name, quantize_x=quantize_x, m=m, n=n, k=k)
        rows, sums = quantize_x * 2 * (m + 127) * k, 4 * m * n * layer.splits * (layer.splits > 1)
        assert layer.workspace <= rows + sums + (64 << 10) and "expand_weights" not in layer.entries


@pytest.mark.parametrize("device", ["t4", "pascal", "sudot4", "generic"])
@pytest.mark.parametrize("name", ["int4", "nf4", "nvfp4", "q5_0", "mxfp8", "int8"])
def test_ordinary_gpus_expand_nothing(plan, device, name):
    """Rows that no kernel multiplies as codes are kept as the float32 that those stand for."""
    n, k = 11008, 4096
    for m, dtype, quantize_x in itertools.product([1, 100, 4096], ["float16", "float32"], [0, 1]):
        layer = plan(device=device, dtype=dtype, format=name, quantize_x=quantize_x, m=m, n=n, k=k)
        rows, sums = quantize_x * 4 * m * k, 4 * m * n * layer.splits * (layer.splits > 1)
        assert layer.workspace <= rows + sums + (64 << 10) and "expand_weights" not in layer.entries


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


@pytest.mark.skipif(
    not (shutil.which("clang-15") and shutil.which("ptxas") and LIBCLC.exists()),
    reason="missing clang-15, ptxas or libclc",
)
@pytest.mark.parametrize(
    "arguments",
    [
        *(
            {"kernel": kernel, **kind}
            for kernel in ["wgmma_128x256", "mma_128x128", "few_rows_16x32"]
            for kind in [
                {"dtype": "uint8", "every_term": 1, "m": 256},
                {"dtype": "float16"},
                {"dtype": "float32", "precision": FAST},
            ]
        ),
        *(
            {"kernel": kernel, "dtype": "int8"}
            for kernel in ["wgmma_128x224", "wgmma_turns_128x192", "wgmma_64x128", "mma_64x128", "mma_64x64"]
        ),
        *({"kernel": kernel, "precision": HIGH} for kernel in ["wgmma_split_128x128", "mma_split_16x128"]),
        {"kernel": "wgmma_native_128x128", "dtype": "float16", "prepared": 0, "a_transposed": 1},
        *({"dtype": "float64", "m": 32, "device": device} for device in ["h100", "without_wgmma"]),
        *({"kernel": kernel, "dtype": "bfloat16"} for kernel in ["wgmma_64x64", "few_rows_16x32"]),
        {"kernel": "wgmma_64x64", "dtype": "float8_e5m2", "precision": FAST},
        {"kernel": "few_rows_16x32", "dtype": "float8_e4m3fn"},
        {"dtype": "float16", "search": 2, "best": 1, "n": 1 << 20, "k": 64, "m": 256},
        {"dtype": "float16", "search": 1, "best": 1, "n": 1 << 20, "k": 64, "m": 1, "format": "int8"},
        {"dtype": "int64", "matmul": "int8", "prepared": 0},
        {"dtype": "complex64", "matmul": "complex64", "prepared": 0, "m": 1},
        *(
            {"format": name, "dtype": dtype, "m": m, "quantize_x": quantize_x, "device": device}
            for name, dtype, m, quantize_x, device in [
                ("q4_1", "float16", 1, 0, "h100"),
                ("nf4", "bfloat16", 1, 0, "h100"),
                ("int4", "float16", 128, 0, "h100"),
                ("q5_0", "bfloat16", 64, 0, "h100"),
                ("int4", "float16", 16, 1, "h100"),
                ("symmetric", "float16", 16, 1, "h100"),
                ("mxfp6", "float16", 16, 0, "without_wgmma"),
                ("nf4", "float16", 32, 0, "without_large_local"),
                ("q4_0", "float16", 16, 1, "without_wgmma"),
            ]
        ),
        *(
            {"kernel": kernel, "dtype": "float16", "window": 3, "m": 8, "k": 64}
            for kernel in ["wgmma_native_64x64", "mma_64x64"]
        ),
        {"device": "t4", "kernel": "turing_64x64", "dtype": "uint8", "every_term": 1, "n": 64},
        {"device": "t4", "kernel": "turing_32x64/1", "dtype": "float16", "format": "q5_0"},
        {"device": "t4", "kernel": "tiled_32x32x16/1", "dtype": "int8", "prepared": 0},
    ],
    ids=lambda arguments: "-".join(map(str, arguments.values())),
)
def test_ptx_assembles(plan, tmp_path, arguments):
    """Another compiler than NVIDIA's writes the PTX, but the inline instructions are the same."""
    for index, (entry, _, _, registers) in enumerate(plan(**{**CUBE, **arguments}, programs=tmp_path).steps):
        options = "-x cl -cl-std=CL1.2 -cl-no-stdinc -include opencl-c.h -O1 -S"
        options += " -target nvptx64-nvidia-nvcl -march=sm_80"
        library = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", LIBCLC]
        ptx = subprocess.check_output(
            ["clang-15", *options.split(), "-w", *library, tmp_path / f"{index}.cl", "-o-"], text=True
        )
        # Unless a case names its device, everything but wgmma must stay within compute capability 8.0.
        named = {"h100": "sm_90a", "t4": "sm_75"}.get(arguments.get("device"), "sm_80")
        target = "sm_90a" if entry.endswith("wgmma") else named
        ptx = re.sub(
            r"\.version .*\n\.target .*", f".version 8.5\n.target {target}", ptx.replace("//sm90a", "")
        )
        # Only the driver's own assembler accepts static local arrays above 48 KiB.
        ptx = re.sub(r"(\.shared .*\[)\d{5,}", r"\g<1>1024", ptx)
        (tmp_path / "step.ptx").write_text(ptx)
        limit = ["-maxrregcount", registers] if int(registers) else []
        assembled = subprocess.run(
            ["ptxas", "-arch", target, *limit, "step.ptx"], cwd=tmp_path, capture_output=True, text=True
        )
        assert assembled.returncode == 0, assembled.stderr


@pytest.mark.skipif(not shutil.which("clang"), reason="missing clang")
@pytest.mark.parametrize(
    ("kernel", "dtype", "instruction"),
    [
        ("vnni512_12", "uint8", "vpdpbusd.*zmm"),
        ("vnni512_12_packed", "int8", "vpdpbusd.*zmm"),
        ("vnni256_6_packed", "uint8", "vpdpbusd.*ymm"),
        ("amx512_32", "int8", "tdpbssd"),
        ("amx512_32_packed", "uint8", "tdpbuud"),
        ("cpu512_12", "int8", "(vpmaddwd|vpdpwssd).*zmm"),
    ],
)
def test_instructions_that_this_processor_may_lack_compile(plan, tmp_path, kernel, dtype, instruction):
    device = "amx" if "amx" in kernel else "avx512"
    steps = plan(device=device, kernel=kernel, dtype=dtype, m=99, n=99, k=99, programs=tmp_path).entries
    options = "-x cl -cl-std=CL1.2 -O1 -S -w -target x86_64-linux-gnu -march=sapphirerapids -o-"
    source = tmp_path / f"{steps.index('multiply_on_cpu')}.cl"
    assert re.search(instruction, subprocess.check_output(["clang", *options.split(), source], text=True))


# PoCL brings clang 15, which is the first that knows gfx1100.
CLANG = shutil.which("clang-15") or shutil.which("clang")
AMD = "-target amdgcn-amd-amdhsa -nogpulib -mcpu="
ARM_DECLARATIONS = """
int __attribute__((overloadable)) arm_dot_acc(char4, char4, int);
uint __attribute__((overloadable)) arm_dot_acc(uchar4, uchar4, uint);
"""


@pytest.mark.skipif(not CLANG, reason="missing clang")
@pytest.mark.parametrize(
    "product",
    [{"kernel": "tiled_32x32x16/1", "dtype": "uint8"}, {"format": "q5_0", "quantize_x": 1}],
    ids=["bytes", "blocks"],
)
@pytest.mark.parametrize(
    ("device", "target", "instruction"),
    [
        ("pascal", "-target nvptx64-nvidia-nvcl -march=sm_61 -nogpulib", "dp4a"),
        ("sdot4", AMD + "gfx1030", "v_dot4c?_(i32_i8|u32_u8)"),
        ("sudot4", AMD + "gfx1100", "v_dot4_i32_iu8"),
        ("khronos_dot", "-target spir64 -emit-llvm", "call .*dot_4x8packed"),
        ("arm_dot", "-target spir64 -emit-llvm", "call .*arm_dot_acc"),
    ],
    ids=["dp4a", "sdot4", "sudot4", "khronos", "arm_dot_acc"],
)
def test_each_dot_product_is_emitted(plan, tmp_path, product, device, target, instruction):
    """Only Arm's own compiler has its function, so that is declared as its extension specifies."""
    steps = plan(device=device, m=1, n=64, k=64, programs=tmp_path, **product).entries
    source = ARM_DECLARATIONS + (tmp_path / f"{len(steps) - 1}.cl").read_text()
    options = f"-x cl -cl-std=CL1.2 -O1 -S -w {target} -o- -"
    assert re.search(instruction, subprocess.check_output([CLANG, *options.split()], input=source, text=True))
