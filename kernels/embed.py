"""Write the kernel sources into a C file: python kernels/embed.py OUTPUT.c.

They become byte arrays, because compilers limit the length of a string literal.
"""

import sys
from pathlib import Path

KERNELS = Path(__file__).parent


def embed(output: Path) -> None:
    files = sorted(path for path in KERNELS.rglob("*") if path.suffix in (".cl", ".h"))
    lines = [
        '#include "base/sources.h"',
        f'_Static_assert({len(files)} < CLG_MAX_EMBEDDED_FILES, "too many");',
    ]
    for index, path in enumerate(files):
        rows = [",".join(map(str, line)) + "," for line in path.read_bytes().splitlines(keepends=True)]
        lines += [f"static const unsigned char file_{index}[] = {{", *rows, "0};"]
    entries = [f'{{"{path.relative_to(KERNELS).as_posix()}", file_{i}}},' for i, path in enumerate(files)]
    lines += ["const clg_embedded_file clg_embedded_files[] = {", *entries, "{0, 0}};", ""]
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text("\n".join(lines))


if __name__ == "__main__":
    embed(Path(sys.argv[1]))
