"""The C library on its own."""

import re
import subprocess
from pathlib import Path

import pytest

import clgemm

CSRC = Path(__file__).parents[2] / "csrc"
CUDA_HEADERS = Path("/usr/local/cuda/include")
needs_khronos_headers = pytest.mark.skipif(
    not Path("/usr/include/CL/cl_icd.h").exists(), reason="missing the Khronos headers"
)
# Outside Python, a runtime inside the virtual environment is not found.
needs_system_runtime = pytest.mark.skipif(
    all("Intel" in d.platform for d in clgemm.devices()), reason="missing a system-wide runtime"
)


@needs_system_runtime
def test_spans_and_descriptions(built):
    result = subprocess.run([built("test_api")], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


@needs_khronos_headers
@needs_system_runtime
def test_the_example_runs_on_its_own_queue(built):
    assert "matches the reference, at 4.5 bits" in subprocess.check_output(
        [built("quantized_layer")], text=True
    )


def test_only_the_public_functions_are_exported(built):
    declared = {
        name
        for header in CSRC.glob("include/clgemm/*.h")
        for name in re.findall(r"^CLG_API [^(]*?(\w+)\(", header.read_text(), re.M)
    }
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", built("libclgemm.so")], text=True)
    assert set(re.findall(r" (clg_\w+)", symbols)) == declared


def test_the_static_library_keeps_to_its_prefix(built):
    symbols = subprocess.check_output(["nm", "-g", "--defined-only", built("libclgemm.a")], text=True)
    names = re.findall(r"^\w+ \w (\w+)$", symbols, re.M)
    assert names and [name for name in names if not name.startswith("clg_")] == []


def test_the_headers_have_the_packages_version():
    source = '#include "clgemm/clgemm.h"\nCLG_VERSION_MAJOR.CLG_VERSION_MINOR.CLG_VERSION_PATCH'
    command = ["cc", "-E", "-P", f"-I{CSRC}/include", "-"]
    expanded = subprocess.check_output(command, input=source, text=True).splitlines()[-1]
    assert expanded.replace(" ", "") == clgemm.__version__


@needs_khronos_headers
def test_opencl_declarations_match_khronos():
    source = Path(__file__).parent / "check_opencl_header.c"
    command = ["cc", "-std=c11", "-Werror", "-fsyntax-only", f"-I{CSRC}", f"-I{CSRC}/include", source]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""


def expand(source, *options):
    """Return what follows the word START, after preprocessing."""
    command = ["cc", "-E", "-P", f"-I{CSRC}", f"-I{CSRC}/include", *options, "-"]
    return subprocess.check_output(command, input=source, text=True).partition("START")[2]


@pytest.mark.skipif(not (CUDA_HEADERS / "cuda.h").exists(), reason="needs the CUDA toolkit's headers")
def test_cuda_declarations_match_nvidias():
    """Both headers define the same names, so our lists are written out first."""
    ours = '#include "runtime/cuda/api.h"\n#define X(...) (__VA_ARGS__)\nSTART '
    constants = re.findall(r"\((\w+), (\w+)\)", expand(ours + "CLG_CUDA_CONSTANTS(X)"))
    for name in ("CU_STREAM_LEGACY", "CU_STREAM_PER_THREAD"):
        constants.append((f"(size_t){name}", re.search(r"\d+", expand(ours + name))[0]))
    listed = expand(ours + "CLG_CUDA_FUNCTIONS(X) CLG_NEWER_CUDA_FUNCTIONS(X)").split("(cu")[1:]
    functions = [re.fullmatch(r'(?s)(\w+), "(\w*)", (.*)\)\s*', f"cu{each}").groups() for each in listed]
    assert len(constants) > 10 < len(functions)

    names = " ".join(name for name, _, _ in functions)
    current = expand(f"#include <cuda.h>\nSTART {names}", f"-I{CUDA_HEADERS}").split()
    # The third version, of CUDA 12.3, has one more parameter.
    assert {name + suffix for name, suffix, _ in functions} - set(current) <= {"cuStreamGetCaptureInfo_v2"}

    # The macro declares the older versions too. A call checks which parameters are pointers.
    lines = ["#define __CUDA_API_VERSION_INTERNAL", "#include <cuda.h>", "#define cu_address CUdeviceptr"]
    lines += [f'_Static_assert({name} == {value}, "{name}");' for name, value in constants]
    for name, suffix, parameters in functions:
        kinds = re.sub(r"cu_(?!address)\w+", "void *", parameters).split(", ")
        arguments = ", ".join("(void *)1" if "*" in kind else f"({kind})1" for kind in kinds)
        lines.append(f'_Static_assert(sizeof {name}{suffix}({arguments}) == sizeof(int), "{name}");')
    command = [
        "cc",
        "-Werror",
        "-Wno-deprecated-declarations",
        "-fsyntax-only",
        f"-I{CUDA_HEADERS}",
        "-xc",
        "-",
    ]
    assert subprocess.run(command, input="\n".join(lines), capture_output=True, text=True).stderr == ""


def test_every_compiler_gives_the_parameters_one_size():
    """Mesa leaves out a struct's trailing padding, and all but one length of an array of arrays."""
    text = "".join((CSRC.parent / "kernels" / part / "params.h").read_text() for part in ("common", "search"))
    command = ["env", "LC_ALL=C", "cc", "-Wpadded", "-fsyntax-only", "-xc", "-"]
    warnings = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stderr
    assert not re.findall(r".*padding (?:struct )?size.*", warnings)
    assert "][" not in text
