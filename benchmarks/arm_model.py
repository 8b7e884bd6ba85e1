"""Model the inner loops of the Arm kernels with llvm-mca, since emulation says nothing of speed.

It reads the code that PoCL compiled during `make test-arm`, in that order. Each loop is set against the
multipliers' *peak*, and against its *bound* where that is lower: the time of its loads, or that of the fewest
vector instructions that do its work. For four results of W4A8 and a block of 32 terms, those are

- 8 sdot, or 4 smmla;
- 2 multiplications, for the weights' scales and the row's;
- with one row, an instruction to unpack each of the 8 vectors of weights, which more rows would share.

Offsets, tables, codes in two planes and shorter blocks take further instructions, for which the bound makes
no allowance.
"""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple


class Core(NamedTuple):
    """The vector instructions of 128 bits that it can start in a cycle, and the loads."""

    name: str
    vector_pipes: int
    loads: float
    has_i8mm: bool


CORES = [Core("cortex-a55", 1, 0.5, False), Core("neoverse-n2", 2, 3, True)]
BLOCK_PRODUCTS = {"sdot": 8, "smmla": 4}
PRODUCT = re.compile(r"(fmla|[su]dot|[su]+mmla)\s+v\d+\.4s")
VECTOR_LOAD = re.compile(r"ld(u?r|p)\s+q(?!.*\[sp)")
INSTRUCTION = re.compile(r"^\s*([0-9a-f]+):\s+([^/<\n]+)", re.MULTILINE)
BRANCH = re.compile(r"(?:b\.\w+|bl?|[ct]bn?z)\s.*?([0-9a-f]+)\s*$")


def products(loop: list[str]) -> list[str]:
    """Beside products of bytes, fmla only applies scales."""
    names = [found[1] for line in loop if (found := PRODUCT.match(line))]
    return [name for name in names if name != "fmla"] or names


def fewest_w4a8_instructions(loop: list[str]) -> float:
    names = products(loop)
    # Only the loop for one row fetches its own weights.
    unpacks = any(line.startswith("prfm") for line in loop)
    return len(names) * (1 + 2 / BLOCK_PRODUCTS[names[0]] + unpacks)


def inner_loop(library: Path) -> list[str]:
    """The loop without other branches that multiplies most, less its own branch."""
    listing = subprocess.check_output(
        ["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", library], text=True
    )
    loops: list[list[str]] = [[]]
    body: list[tuple[int, str]] = []
    for address, line in INSTRUCTION.findall(listing):
        if branch := BRANCH.match(line):
            start = int(branch[1], 16)
            if body and body[0][0] <= start < int(address, 16):
                loops.append([text for at, text in body if at >= start])
            body = []
        else:
            body.append((int(address, 16), line))
    return max(loops, key=lambda loop: len(products(loop)))


def cycles(loop: list[str], core: str) -> float:
    command = ["llvm-mca-15", "-mtriple=aarch64", f"-mcpu={core}", "-mattr=+dotprod,+i8mm", "-iterations=100"]
    report = subprocess.check_output(command, input="\n".join(loop), text=True)
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100


def shares(loop: list[str], core: Core, is_w4a8: bool) -> str:
    taken, peak = cycles(loop, core.name), len(products(loop)) / core.vector_pipes
    loads = sum(1 + (found[1] == "p") for line in loop if (found := VECTOR_LOAD.match(line)))
    bounds = {
        "loads": loads / core.loads,
        "vector pipes": fewest_w4a8_instructions(loop) / core.vector_pipes if is_w4a8 else 0,
    }
    limit = max(bounds, key=bounds.__getitem__)
    of_bound = f" and {bounds[limit] / taken:.0%} of the bound of its {limit}" if bounds[limit] > peak else ""
    return f"{peak / taken:.0%} of peak{of_bound} on {core.name}"


def main() -> None:
    for library in sorted(
        Path("build/arm/max").rglob("multiply_*.so"), key=lambda path: path.stat().st_mtime
    ):
        loop, kernel = inner_loop(library), library.stem.rpartition("_")[0]
        if names := products(loop):
            cores = (core for core in CORES if core.has_i8mm or "mmla" not in names[0])
            print(
                f"{kernel}: {len(names)} {names[0]} in {len(loop)} instructions,",
                ", ".join(shares(loop, core, "w4a8" in kernel) for core in cores),
            )


if __name__ == "__main__":
    main()
