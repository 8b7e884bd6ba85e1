"""Fails if a kernel that PoCL has run since FILE was last changed takes 64 KiB of stack for a work-item.

python stack_sizes.py FILE

It reads the x86-64 code in PoCL's cache, so after the suite it covers every program of every test.
"""

import os
import re
import sys
from pathlib import Path

LIMIT_BYTES = 64 << 10
# sub $bytes, %rsp
FRAME = re.compile(rb"\x48\x81\xec(...)\x00", re.DOTALL)


def bytes_per_item(library):
    """PoCL makes one function of a whole work-group, and names the folder after the group's size."""
    frames = [int.from_bytes(size, "little") for size in FRAME.findall(library.read_bytes())]
    return max(frames, default=0) // max(int(library.parent.name.split("-")[0]), 1)


def main(since):
    default = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "pocl")
    cache, start = Path(os.environ.get("POCL_CACHE_DIR", default)), Path(since).stat().st_mtime
    programs = [mark.parent for mark in cache.rglob("last_accessed") if mark.stat().st_mtime >= start]
    sizes = {library: bytes_per_item(library) for program in programs for library in program.glob("*/*/*.so")}
    if not any(sizes.values()):
        sys.exit(
            f"{cache} holds no x86-64 kernel that ran since {since} was changed; run the tests on PoCL first"
        )
    largest = max(sizes, key=sizes.get)
    print(f"Of {len(sizes)} kernels, {largest.stem} takes the most stack: {sizes[largest]} bytes")
    if excess := [f"{size} bytes: {library}" for library, size in sizes.items() if size >= LIMIT_BYTES]:
        sys.exit("\n".join(excess))


main(*sys.argv[1:])
