"""The text of programs: what they include, and that it compiles without warnings on every target."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from planning import FAST, HIGH, Refused, run_tool
from tiers import thorough

KERNELS = Path(__file__).parents[2] / "kernels"
CLANG = shutil.which("clang-15") or shutil.which("clang")
pytestmark = pytest.mark.skipif(not CLANG, reason="missing clang")

NVIDIA = "-target nvptx64-nvidia-nvcl -nogpulib"
TARGETS = {
    "h100": NVIDIA,
    "without_wgmma": NVIDIA,
    "t4": NVIDIA,
    "generic": "-target spir64",
    "sse": "-target x86_64-linux-gnu",
    "arm": "-target aarch64-linux-gnu",
    "avx512": "-target x86_64-linux-gnu -march=icelake-server",
    "amx": "-target x86_64-linux-gnu -march=sapphirerapids",
}
# A program uses only part of a file, defines are operands of && and ||, & spares a branch and unsigned counts
# spare instructions, and structs are completed with zeros.
WARNINGS = """-Werror -Wundef -Wall -Wextra -Wshadow -Wno-psabi
    -Wno-unused-parameter -Wno-unused-function -Wno-unused-variable
    -Wno-constant-logical-operand -Wno-bitwise-instead-of-logical -Wno-sign-compare
    -Wno-missing-field-initializers -Wno-missing-braces"""

LAYERS = [
    {"dtype": "float16", "format": "nf4"},
    {"dtype": "float32", "format": "q4_1"},
    {"dtype": "float16", "format": "q2_k"},
    {"dtype": "float16", "format": "qoq", "quantize_x": 1},
    {"dtype": "float16", "format": "int4", "quantize_x": 1},
    {"dtype": "float16", "format": "q8_0", "quantize_x": 1, "m": 300},
    {"dtype": "float16", "format": "symmetric", "quantize_x": 1},
]
PRODUCTS = [
    {"dtype": "float16"},
    {"dtype": "float16", "window": 3, "m": 8},
    {"dtype": "uint8", "every_term": 1},
    {"dtype": "float32", "precision": HIGH},
    {"dtype": "float8_e4m3fn", "precision": FAST},
    {"dtype": "float64"},
]
OTHERS = [
    *({"format": name, "packs": packs} for name in ("q4_k", "int4") for packs in (1, 2)),
    *({"step": step, "dtype": "float16"} for step in ("ranges", "choose", "convert", "gather", "transform")),
    {"step": "choose", "format": "q4_k"},
    {"step": "clip"},
    {"step": "clip_by_outputs"},
    *({"step": "method", "method": kernel, "dtype": "float16"} for kernel in (0, 3, 7, 8)),
    {"dtype": "bfloat16", "format": "mxfp4", "m": 1},
    {"dtype": "float16", "format": "mxfp6", "quantize_x": 2},
    {"dtype": "float16", "format": "nvfp4", "x_format": "nvfp4", "rotation": 128},
    {"format": "q4_0", "x_format": "mxint8", "rotation": 4, "k": 260},
    {"dtype": "float64", "format": "q4_0", "rotation": 1024, "k": 1024},
    {"format": "q5_0", "kernel": "blocks_4x8x4/2"},
    {"dtype": "complex64", "matmul": "complex64", "m": 1},
    {"dtype": "int64", "matmul": "int8"},
    {"window": 3, "m": 8, "groups": 256},
    {"window": 3, "m": 8, "k": 1},
    {"dtype": "bfloat16", "prepared": 1},
    *({"batches": 16, "m": 3, "n": n, "k": 16} for n in (1, 3)),
    {"dtype": "float8_e5m2", "m": 2048, "n": 2048, "k": 2048, "prepared": 1},
    {"dtype": "float16", "search": 0, "n": 1 << 18, "m": 256, "k": 64, "best": 100},
    {"search": 1, "n": 1 << 12, "m": 1, "best": 100},
    {"topk": 1, "n": 1 << 20, "k": 9},
    {"topk": 1, "n": 1 << 16, "k": 1 << 15},
    {"topk": 1, "n": 64, "k": 8},
    *({"search": 2, "n": 1 << 16, "m": 256, **kind} for kind in [{}, {"format": "int8"}, {"format": "nf4"}]),
    *(
        {"search": 2, "n": 1 << 16, "m": 256, "best": 1, **kind}
        for kind in [{"dtype": "float16"}, {"format": "int8"}, {"format": "nf4"}]
    ),
]


def programs_of(plan, folder, device, cases):
    """Each distinct program of the plans that the device takes."""
    texts = {}
    for case in cases:
        try:
            steps = plan(**{"m": 16, "n": 256, "k": 256, **case}, device=device, programs=folder).steps
        except Refused:
            continue
        for index in range(len(steps)):
            texts[(folder / f"{index}.cl").read_text()] = None
    paths = [folder / f"program_{number}.cl" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


def clang(device, *arguments):
    command = [CLANG, "-x", "cl", "-cl-std=CL1.2", *TARGETS[device].split(), *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:4000]
    return result.stdout


@pytest.mark.parametrize("device", TARGETS)
def test_chosen_kernels_compile_without_warnings(plan, tmp_path, device):
    programs = programs_of(plan, tmp_path, device, LAYERS + PRODUCTS + OTHERS)
    assert len(programs) > 30
    clang(device, "-fsyntax-only", *WARNINGS.split(), *programs)


@pytest.mark.parametrize("device", [thorough(device) for device in TARGETS])
def test_every_variant_compiles_without_warnings(built, plan, tmp_path, device):
    names = run_tool(built("plan_tool"), list=1)
    cases = [{**case, "kernel": name} for name in names for case in LAYERS + PRODUCTS]
    clang(device, "-fsyntax-only", *WARNINGS.split(), *programs_of(plan, tmp_path, device, cases))


@pytest.mark.parametrize("device", ["h100", "amx"])
def test_includes_are_resolved_as_a_preprocessor_does(plan, tmp_path, device):
    for program in programs_of(plan, tmp_path, device, LAYERS + PRODUCTS + OTHERS[-3:]):
        defines, text = program.read_text().split("#line", 1)
        # Each file starts at line 1. A later line is a return from the files that it included.
        outermost = []
        for number, name in re.findall(r'(?m)^#line (\d+) "(.*)"', "#line" + text):
            if number == "1":
                outermost.append(name)
            else:
                del outermost[outermost.index(name) + 1 :]
        original = tmp_path / "original.cl"
        original.write_text(defines + "".join(f'#include "{name}"\n' for name in outermost))
        expected, resolved = (
            clang(device, "-E", "-P", "-cl-no-stdinc", f"-I{KERNELS}", path) for path in (original, program)
        )
        assert resolved.split() == expected.split()
