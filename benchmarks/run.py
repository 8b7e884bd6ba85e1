"""Time clgemm beside its peers on the default device, and print Markdown tables of microseconds."""

import argparse
from collections.abc import Callable
from pathlib import Path

import cpu_products
import limits
import overheads
import selection
from method import compares_with_torch
from threadpoolctl import threadpool_info
from weight_only import weight_only

import clgemm


def _sections(chart: Path | None) -> dict[str, Callable[[], object]]:
    """A GPU is compared with PyTorch if that can use it, and any other device with the CPU's libraries."""
    sections: list[Callable[[], object]] = [
        weight_only,
        selection.topk,
        overheads.overheads,
        overheads.heuristics,
    ]
    sections += [limits.growth, limits.interruption]
    if not compares_with_torch():
        return {section.__name__: section for section in (cpu_products.floats, cpu_products.uint8, *sections)}
    import gpu_products as gpu
    from chart import draw

    sections = [gpu.floats, gpu.high, gpu.mma, gpu.few_rows, gpu.calls, gpu.cliffs, *sections]
    return {
        "int8": lambda: draw(gpu.int8(), chart) if chart else gpu.int8(),
        **{section.__name__: section for section in sections},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help="which tables to print (default: all)")
    parser.add_argument("--chart", type=Path, help="where to draw the int8 chart, on an NVIDIA GPU")
    options = parser.parse_args()
    sections = _sections(options.chart)
    if not sections.keys() >= set(options.sections):
        parser.error(f"the sections for this device are {', '.join(sections)}")
    device = clgemm.default_device()
    print(f"{device.name}, {device.platform} {device._details['driver_version']}")
    for pool in threadpool_info():
        if pool["user_api"] == "blas":
            print(
                "NumPy: {internal_api} {version}, {architecture}, {num_threads} threads".format(
                    **{"architecture": "", **pool}
                )
            )
    for name in options.sections or sections:
        sections[name]()


if __name__ == "__main__":
    main()
