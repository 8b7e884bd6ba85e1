"""Kernels for devices that are not here, through the compilers and assemblers that are."""

import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from planning import CUBE, FAST, HIGH, Refused, run_tool

KERNELS = Path(__file__).parents[2] / "kernels"
LIBCLC = Path("/usr/lib/clc/nvptx64--nvidiacl.bc")
needs_ptxas = pytest.mark.skipif(
    not (shutil.which("clang-15") and shutil.which("ptxas") and LIBCLC.exists()),
    reason="missing clang-15, ptxas or libclc",
)

# The oldest PTX of a driver that passes each target's self-check. For sm_90 the target alone decides.
OLDEST_PTX = {"sm_75": "6.5", "sm_80": "7.5", "sm_90": "7.8", "sm_90a": "8.3"}


def compile_as_it_is(source, target):
    """Another compiler than NVIDIA's writes the PTX, but the inline instructions are the same."""
    options = "-x cl -cl-std=CL1.2 -cl-no-stdinc -include opencl-c.h -O1 -S -w -target nvptx64-nvidia-nvcl"
    library = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", LIBCLC]
    command = ["clang-15", *options.split(), f"-march={min(target, 'sm_80')}", *library, source, "-o-"]
    return subprocess.check_output(command, text=True).replace("//sm90a", "")


def compile_to_ptx(source, target):
    """Only the driver's own assembler accepts static local arrays above 48 KiB."""
    return re.sub(r"(\.shared .*\[)\d{5,}", r"\g<1>1024", compile_as_it_is(source, target))


def assemble(ptx, target, version, folder, registers=0):
    """Return the assembler's errors."""
    (folder / "step.ptx").write_text(
        re.sub(r"\.version .*\n\.target .*", f".version {version}\n.target {target}", ptx)
    )
    limit = ["-maxrregcount", str(registers)] if registers else []
    result = subprocess.run(
        ["ptxas", "-arch", target, *limit, "step.ptx"], cwd=folder, capture_output=True, text=True
    )
    return result.stderr if result.returncode else ""


def assert_assembles(step, source, device):
    if "#define IS_DEPENDENT_LAUNCH" in source.read_text():
        device = "h100"
    target = (
        "sm_90a"
        if "#define USES_WGMMA 1" in source.read_text() or step.entry.endswith("wgmma")
        else {"h100": "sm_90", "t4": "sm_75"}.get(device, "sm_80")
    )
    assert (
        assemble(compile_to_ptx(source, target), target, OLDEST_PTX[target], source.parent, step.registers)
        == ""
    )


@needs_ptxas
@pytest.mark.parametrize(
    ("device", "proof", "target", "older"),
    [
        ("t4", "turing_64x64", "sm_75", "6.4"),
        ("without_wgmma", "mma_64x64", "sm_80", "7.4"),
        ("h100", "wgmma_128x256", "sm_90a", "8.2"),
    ],
)
def test_an_older_driver_fails_the_self_check(plan, tmp_path, device, proof, target, older):
    steps = plan(
        device=device, kernel=f"{proof}/1", dtype="int8", m=136, n=264, k=656, programs=tmp_path
    ).steps
    ptx = compile_to_ptx(tmp_path / f"{len(steps) - 1}.cl", target)
    assert f"requires PTX ISA .version {OLDEST_PTX[target]}" in assemble(
        ptx, target, older, tmp_path, steps[-1].registers
    )


@needs_ptxas
@pytest.mark.parametrize(
    "arguments",
    [
        *(
            {"kernel": kernel, **kind}
            for kernel in ["wgmma_128x256", "mma_128x128", "mma_skinny_16x32"]
            for kind in [
                {"dtype": "uint8", "every_term": 1, "m": 256},
                {"dtype": "float16"},
                {"dtype": "float32", "precision": FAST},
            ]
        ),
        *(
            {"kernel": kernel, "dtype": "int8"}
            for kernel in [
                "wgmma_128x224",
                "wgmma_pingpong_128x192",
                "wgmma_64x128",
                "mma_64x128",
                "mma_64x64",
            ]
        ),
        *({"kernel": kernel, "precision": HIGH} for kernel in ["wgmma_3xtf32_128x128", "mma_3xtf32_16x128"]),
        {"kernel": "wgmma_native_128x128", "dtype": "float16", "prepared": 0, "a_transposed": 1},
        *({"dtype": "float64", "m": 32, "device": device} for device in ["h100", "without_wgmma"]),
        *({"kernel": kernel, "dtype": "bfloat16"} for kernel in ["wgmma_64x64", "mma_skinny_16x32"]),
        {"kernel": "wgmma_64x64", "dtype": "float8_e5m2", "precision": FAST},
        {"kernel": "mma_skinny_16x32", "dtype": "float8_e4m3fn"},
        {"dtype": "float8_e4m3fn"},
        {"dtype": "float16", "m": 1024, "n": 1024, "prepared": 0},
        {"dtype": "float16", "search": 2, "best": 1, "n": 1 << 20, "k": 64, "m": 256},
        {"dtype": "float16", "search": 0, "best": 1000, "n": 1 << 20, "k": 64, "m": 256},
        {"dtype": "float16", "search": 1, "best": 1, "n": 1 << 20, "k": 64, "m": 1, "format": "int8"},
        {"dtype": "float4_e2m1fn", "search": 0, "best": 1, "n": 1 << 20, "k": 64, "m": 256, "device": "h100"},
        {"dtype": "float16", "format": "nvfp4", "x_format": "nvfp4", "rotation": 1024, "device": "h100"},
        {
            "dtype": "float16",
            "format": "q4_0",
            "x_format": "mxint8",
            "rotation": 32,
            "m": 16,
            "device": "h100",
        },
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
                ("q4_k", "float16", 1, 0, "h100"),
                ("q2_k", "float16", 128, 0, "h100"),
                ("qoq", "float16", 16, 1, "h100"),
            ]
        ),
        *(
            {"format": "q4_0", "dtype": "float16", "experts": 8, "m": m, "device": device}
            for m, device in [(1, "h100"), (640, "h100"), (32, "without_wgmma"), (512, "t4")]
        ),
        *(
            {"kernel": kernel, "dtype": "float16", "window": 3, "m": 8, "k": 64}
            for kernel in ["wgmma_native_64x64", "mma_64x64"]
        ),
        {"device": "without_wgmma", "kernel": "mma_64x64", "dtype": "bfloat16", "window": 3, "m": 8, "k": 64},
        {"device": "t4", "kernel": "turing_64x64", "dtype": "uint8", "every_term": 1, "n": 64},
        {"device": "t4", "kernel": "turing_32x64/1", "dtype": "float16", "format": "q5_0"},
        {"device": "t4", "kernel": "tiled_32x32x16/1", "dtype": "int8", "prepared": 0},
    ],
    ids=lambda arguments: "-".join(map(str, arguments.values())),
)
def test_ptx_assembles(plan, tmp_path, arguments):
    """Unless a case names its device, everything but wgmma must stay within compute capability 8.0."""
    for index, step in enumerate(plan(**{**CUBE, **arguments}, programs=tmp_path).steps):
        assert_assembles(step, tmp_path / f"{index}.cl", arguments.get("device"))


@pytest.fixture(scope="module")
def adapt(tmp_path_factory):
    """clg_adapt_ptx_to_cuda(), as a function that returns the PTX and its dynamic shared memory."""
    csrc, path = KERNELS.parent / "csrc", tmp_path_factory.mktemp("ptx") / "ptx.so"
    sources = [csrc / "runtime" / "ptx.c", csrc / "base" / "errors.c"]
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{csrc}", f"-I{csrc}/include", *sources, "-o", path], check=True
    )
    function = ctypes.CDLL(str(path), os.RTLD_LAZY).clg_adapt_ptx_to_cuda
    spare = int(re.search(r"CLG_PTX_SPARE_BYTES (\d+)", (csrc / "runtime" / "ptx.h").read_text())[1])

    def call(ptx):
        text, shared_bytes = (
            ctypes.create_string_buffer(ptx.encode(), len(ptx) + 2 * spare),
            ctypes.c_size_t(),
        )
        status = function(text, ctypes.byref(shared_bytes), None)
        assert not any(text.raw[len(ptx) + spare :])
        return None if status else (text.value.decode(), shared_bytes.value)

    return call


@needs_ptxas
def test_the_registers_that_only_opencl_sets_are_replaced(adapt):
    assert adapt("a %envreg0; b %envreg3; c %envreg6;") == ("a 0; b 0; c %nctaid.x;", 0)
    assert [adapt(text) for text in ("%envreg1;", "%envreg31;", "%envreg6;" * 600)] == [None] * 3


# The KiB of shared memory that a block may have, and the oldest PTX that knows the target.
CARDS = {
    "t4": {"sm_75": (64, "6.5")},
    "without_wgmma": {
        "sm_80": (163, "7.5"),
        "sm_86": (99, "7.5"),
        "sm_89": (99, "7.8"),
        "sm_90": (227, "7.8"),
        "sm_100": (227, "8.6"),
        "sm_120": (99, "8.7"),
    },
    "h100": {"sm_90a": (227, "8.3")},
}


@needs_ptxas
@pytest.mark.parametrize("device", CARDS)
@pytest.mark.parametrize(
    "product", [{"dtype": "int8"}, {"dtype": "float16", "format": "int4", "m": 128}], ids=["int8", "int4"]
)
def test_ptx_for_cuda_assembles_and_fits_each_card(plan, tmp_path, adapt, device, product):
    steps, cards = plan(**{**CUBE, **product}, device=device, programs=tmp_path).steps, CARDS[device]
    ptx, dynamic_bytes = adapt(compile_as_it_is(tmp_path / f"{len(steps) - 1}.cl", next(iter(cards))))
    static_bytes = sum(map(int, re.findall(r"\.shared \.align .*\[(\d+)\]", ptx)))
    assert static_bytes <= 48 << 10 and bool(dynamic_bytes) == (device != "t4")
    known = subprocess.check_output(["ptxas", "--help"], text=True)
    for target, (kibibytes, version) in cards.items():
        assert static_bytes + dynamic_bytes <= kibibytes << 10
        if f"'{target}'" in known or len(target) == len("sm_90"):
            assert assemble(ptx, target, version, tmp_path, steps[-1].registers) == "", target


PRODUCTS = [
    {"dtype": "float16", "format": "nf4", "m": 16},
    {"dtype": "float16", "format": "int4", "quantize_x": 1, "m": 16},
    {"dtype": "float16", "format": "symmetric", "quantize_x": 1, "m": 16},
    {"dtype": "float16", "window": 3, "m": 8},
    {"dtype": "int8"},
    {"dtype": "float16"},
    {"dtype": "float32", "precision": HIGH},
    {"dtype": "float64"},
]


@needs_ptxas
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("device", "engines"),
    [
        ("t4", "turing"),
        ("without_wgmma", "(?!.*(wgmma|3xtf32)).*mma"),
        ("h100", ".*(wgmma|3xtf32)"),
    ],
    ids=["sm_75", "sm_80", "sm_90"],
)
def test_every_variant_assembles(built, plan, tmp_path, device, engines):
    for name in filter(re.compile(engines).match, run_tool(built("plan_tool"), list=1)):
        takes_layers, assembled = name.startswith(("w4a16", "w4a8", "w8a8")), 0
        for product in (each for each in PRODUCTS if ("format" in each) == takes_layers):
            try:
                steps = plan(
                    **{"m": 256, **product},
                    n=256,
                    k=256,
                    device=device,
                    kernel=f"{name}/1",
                    programs=tmp_path,
                ).steps
            except Refused:
                continue
            assert_assembles(steps[-1], tmp_path / f"{len(steps) - 1}.cl", device)
            assembled += 1
        assert assembled, name


def test_no_kernel_has_what_opencl_c_1_2_lacks():
    """This also covers NVIDIA's files, and lines that a program's defines leave out."""
    lacking = re.compile(r"__VA_ARGS__|\.\.\.\s*\)|_Static_assert|_Generic|_Alignas|_Alignof")
    texts = {path.name: re.sub(r"(?s)/\*.*?\*/", "", path.read_text()) for path in KERNELS.rglob("*.[ch]*")}
    assert texts and [name for name, text in texts.items() if lacking.search(text)] == []


@pytest.mark.skipif(not shutil.which("clang"), reason="missing clang")
@pytest.mark.parametrize("device", ["generic", "tiny", "sse"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"dtype": "float16", "m": 2, "n": 2, "k": 65536, "kernel": "blocks_4x8x4_both_packed/2"},
        {"dtype": "uint8", "every_term": 1},
        {"dtype": "float8_e4m3fn"},
        {"dtype": "complex64", "matmul": "complex64", "m": 1},
        {"dtype": "int64", "matmul": "int8"},
        {"dtype": "bfloat16", "format": "nf4", "m": 1},
        {"dtype": "float16", "format": "mxfp6", "quantize_x": 1},
        {"dtype": "float16", "format": "q4_0", "x_format": "nvfp4", "rotation": 128},
        {"format": "q4_1", "kernel": "blocks_4x8x4"},
        {"window": 3, "m": 8},
        {"window": 3, "m": 8, "groups": 256},
        {"topk": 1, "n": 1 << 20, "k": 9},
        {"topk": 1, "n": 1 << 16, "k": 1 << 15},
        {"search": 2, "best": 1, "n": 1 << 16},
        {"search": 1},
        {"search": 0, "best": 100, "n": 1 << 16},
    ],
    ids=lambda arguments: "-".join(map(str, arguments.values())),
)
def test_portable_kernels_are_strict_opencl_c_1_2(plan, tmp_path, device, arguments):
    plan(**{"m": 256, "n": 256, "k": 256, **arguments}, device=device, programs=tmp_path)
    options = "-x cl -cl-std=CL1.2 -pedantic-errors -fsyntax-only -target spir"
    result = subprocess.run(
        ["clang", *options.split(), *tmp_path.glob("*.cl")], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(not shutil.which("clang"), reason="missing clang")
@pytest.mark.parametrize(
    ("kernel", "dtype", "instruction"),
    [
        ("vnni512_12", "uint8", "vpdpbusd.*zmm"),
        ("vnni512_12_packed", "int8", "vpdpbusd.*zmm"),
        ("vnni256_6_packed", "uint8", "vpdpbusd.*ymm"),
        ("amx512_32", "int8", "tdpbssd"),
        ("amx512_32_packed", "uint8", "tdpbuud"),
        ("cpu512_12", "bfloat16", "vdpbf16ps.*zmm"),
        ("cpu512_12", "int8", "(vpmaddwd|vpdpwssd).*zmm"),
    ],
)
def test_instructions_that_this_processor_may_lack_compile(plan, tmp_path, kernel, dtype, instruction):
    device = "amx" if "amx" in kernel else "avx512"
    steps = plan(device=device, kernel=kernel, dtype=dtype, m=99, n=99, k=99, programs=tmp_path).entries
    options = "-x cl -cl-std=CL1.2 -O1 -S -w -target x86_64-linux-gnu -march=sapphirerapids -o-"
    source = tmp_path / f"{steps.index('multiply_on_cpu')}.cl"
    assert re.search(instruction, subprocess.check_output(["clang", *options.split(), source], text=True))


@pytest.mark.skipif(not shutil.which("clang"), reason="missing clang")
@pytest.mark.parametrize(
    ("arguments", "kernel", "instruction"),
    [
        ({"dtype": "float32"}, "cpu128_12", "fmla"),
        ({"dtype": "uint8"}, "sdot128_12", r"\.inst\s+0x6f[89]"),
        ({"dtype": "int8", "device": "i8mm"}, "i8mm128_12", r"\.inst\s+0x4e[89].a[4-7]"),
        ({"format": "mxfp4", "quantize_x": 1}, "w4a8_sdot128_4", r"tbl(?s:.*)\.inst\s+0x4f[89]"),
        (
            {"format": "q4_0", "quantize_x": 1, "device": "i8mm"},
            "w4a8_i8mm128_4",
            r"\.inst\s+0x4e[89].a[4-7]",
        ),
    ],
)
def test_arms_kernels_are_chosen_and_compile(plan, tmp_path, arguments, kernel, instruction):
    made = plan(m=99, n=99, k=256, programs=tmp_path, **{"device": "arm", **arguments})
    assert made.kernel == kernel
    clang = ["clang", "-O1", "-S", "-w", "-target", "aarch64-linux-gnu", "-o-"]
    source = tmp_path / f"{len(made.entries) - 1}.cl"
    # Clang 14 declares vload_half only with this extension.
    language = ["-cl-std=CL1.2", "-Xclang", "-cl-ext=+cl_khr_fp16"]
    module = subprocess.check_output([*clang, *language, "-emit-llvm", source], text=True)
    # As PoCL does, since this back end has no kernels.
    module = module.replace("spir_kernel", "")
    assert re.search(instruction, subprocess.check_output([*clang, "-xir", "-"], input=module, text=True))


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
