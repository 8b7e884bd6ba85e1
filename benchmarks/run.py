"""Time clgemm beside its peers on the default device, and print Markdown tables of microseconds."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import any_dtype
import convolution
import cpu_products as cpu
import experts
import limits
import methods
import ordinary_gpus
import overheads
import searching
import selection
import weight_only
from method import compares_with_torch, on_gpu
from report import exit_if_any_failed, surviving_failure
from threadpoolctl import threadpool_info

import clgemm


def _sections() -> dict[str, Callable[[], Any]]:
    """A GPU is compared with CUDA's libraries if PyTorch can use it, and any other device with the CPU's."""
    first = [
        weight_only.weight_only,
        weight_only.schemes,
        weight_only.formats,
        selection.topk,
        searching.search,
    ]
    last = [
        selection.topk_data,
        searching.search_data,
        overheads.overheads,
        overheads.heuristics,
        limits.growth,
        limits.interruption,
    ]
    if on_gpu():
        first.append(ordinary_gpus.ordinary_gpus)
    if not compares_with_torch():
        products = [cpu.float32, cpu.layouts, cpu.random_layouts, cpu.float64, cpu.uint8, cpu.uint8_by_int8]
        products += [
            cpu.small_products,
            any_dtype.matmul,
            weight_only.block_dots,
            weight_only.small_layers,
            experts.cpu_experts,
            weight_only.gguf_types,
            weight_only.beside_q4_0,
        ]
        products += [convolution.convolution]
        # Once PyTorch is loaded, its threads run clgemm's short work too.
        last.append(cpu.bfloat16)
        return {section.__name__: section for section in (*products, *first, methods.methods, *last)}
    import gpu_convolution
    import gpu_layers
    import gpu_products as gpu

    suite = [gpu.int8, gpu.float16, gpu.bfloat16, gpu.fp8, gpu.float32, gpu.tf32, gpu.float64]
    others = [
        gpu_layers.dedicated,
        gpu_layers.model_layers,
        gpu.mid_size,
        gpu.one_row,
        experts.experts,
        gpu.oblong,
        gpu.unprepared,
        gpu.high,
        gpu.precisions,
        gpu.mma,
        gpu.few_rows,
        gpu.calls,
        gpu.cliffs,
        gpu_convolution.convolution,
    ]
    return {section.__name__: section for section in (*suite, *first, *others, *last)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help="which tables to print (default: all)")
    parser.add_argument("--chart", type=Path, help="where to draw the int8 chart, on an NVIDIA GPU")
    parser.add_argument(
        "--schemes-chart", type=Path, help="where to draw the chart of quantized layers, likewise"
    )
    options = parser.parse_args()
    if compares_with_torch():
        # The workers' processes read the variable.
        clgemm.set_default_device(os.environ.setdefault("CLGEMM_DEVICE", "cuda"))
    sections, results = _sections(), {}
    charts = [
        (options.chart, "draw_int8", ["int8"]),
        (options.schemes_chart, "draw_schemes", ["dedicated", "model_layers"]),
    ]
    charted = [name for path, _, names in charts if path for name in names]
    chosen = dict.fromkeys([*(options.sections or sections), *charted])
    if not sections.keys() >= chosen.keys():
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
    for name in chosen:
        start = time.perf_counter()
        with surviving_failure(name):
            results[name] = sections[name]()
        print(f"\n({name} took {time.perf_counter() - start:.0f} s)", file=sys.stderr, flush=True)
    for path, draw, names in charts:
        if path and results.keys() >= set(names):
            import chart

            getattr(chart, draw)(*map(results.get, names), device.name, path)
    exit_if_any_failed()


if __name__ == "__main__":
    main()
