"""Model the inner loops of the Arm kernels with llvm-mca, since emulation says nothing of speed.

It reads the code that PoCL compiled during `make test-arm`.
"""

import re
import subprocess
from pathlib import Path

# The multiplying instructions of 128 bits that each core can start in a cycle.
CORES = {"cortex-a55": 1, "neoverse-n2": 2}
PRODUCT = re.compile(r"(fmla|[su]dot)\s+v\d+\.4s")
INSTRUCTION = re.compile(r"^\s*([0-9a-f]+):\s+([^/<\n]+)", re.MULTILINE)
BRANCH = re.compile(r"(?:b\.\w+|b|[ct]bn?z)\s.*?([0-9a-f]+)\s*$")


def products(loop: list[str]) -> int:
    """Beside dot products, fmla only applies scales."""
    names = [found[1] for line in loop if (found := PRODUCT.match(line))]
    return sum(name != "fmla" for name in names) or len(names)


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
    return max(loops, key=products)


def cycles(loop: list[str], core: str) -> float:
    command = ["llvm-mca-15", "-mtriple=aarch64", f"-mcpu={core}", "-mattr=+dotprod", "-iterations=100"]
    report = subprocess.check_output(command, input="\n".join(loop), text=True)
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100


def main() -> None:
    for library in sorted(
        Path("build/arm/neoverse-n1").rglob("multiply_*.so"), key=lambda path: path.stat().st_mtime
    ):
        loop = inner_loop(library)
        if count := products(loop):
            shares = (
                f"{count / peak / cycles(loop, core):.0%} of peak on {core}" for core, peak in CORES.items()
            )
            kind = next(filter(None, map(PRODUCT.match, loop)))[1]
            print(
                f"{library.stem.rpartition('_')[0]}: {count} {kind} in {len(loop)} instructions,",
                ", ".join(shares),
            )


if __name__ == "__main__":
    main()
