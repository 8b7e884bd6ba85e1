"""KL divergence against file size: clgemm.torch's budgets, and llama.cpp's presets with an imatrix.

python benchmarks/gguf_quality.py FLOAT.gguf CALIBRATION.txt EVALUATION.txt [--chart docs/budgets.png]

FLOAT.gguf is from llama.cpp's convert_hf_to_gguf.py, and llama.cpp's programs must be on the PATH. Every file
is measured by llama-perplexity. Both sides calibrate on the same tokens.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import torch
import transformers

import clgemm.torch

PRESETS = ("Q2_K", "IQ4_XS", "Q4_0", "Q3_K_M", "Q4_K_S", "Q4_K_M", "Q5_K_M")
CHUNKS, LENGTH = 8, 512
# A name, megabytes and KL.
Point = tuple[str, float, float]


def llama(program: str, *arguments: object) -> str:
    command = [f"llama-{program}", *map(str, arguments)]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def on_text(model: Path, text: Path) -> tuple[object, ...]:
    return "-m", model, "-f", text, "-c", LENGTH, "--chunks", CHUNKS


def measured(name: str, file: Path, text: Path, logits: Path) -> Point:
    output = llama("perplexity", *on_text(file, text), "--kl-divergence-base", logits, "--kl-divergence")
    point = name, file.stat().st_size / 1e6, float(re.findall(r"Mean\s+KLD:\s+(\S+)", output)[0])
    print("{:12} {:6.1f} MB  KL {:.4f}".format(*point), flush=True)
    return point


def presets(source: Path, text: Path, file: Path) -> Iterator[str]:
    """Write each to `file` in turn."""
    matrix = file.with_name("imatrix.gguf")
    llama("imatrix", *on_text(source, text), "-o", matrix)
    for preset in PRESETS:
        llama("quantize", "--imatrix", matrix, source, file, preset)
        yield preset


def budgets(name: str, all_bits: list[float], source: Path, text: Path, file: Path) -> Iterator[str]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = transformers.AutoTokenizer.from_pretrained(name)(text.read_text(), return_tensors="pt").input_ids
    for bits in all_bits:
        q = clgemm.torch.quantize(model, ids.split(LENGTH, 1)[:CHUNKS], bits=bits)
        clgemm.torch.save(q, file, like=source)
        yield f"bits={bits:g}"


def draw(ours: list[Point], theirs: list[Point], title: str, path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 4.4), layout="constrained")
    for points, style, label in (
        (ours, "o-", "clgemm.torch"),
        (theirs, "s", "llama.cpp, with an importance matrix"),
    ):
        axes.plot([size for _, size, _ in points], [kl for _, _, kl in points], style, label=label)
        for name, size, kl in points:
            axes.annotate(name, (size, kl), (5, 3), textcoords="offset points", fontsize=8)
    axes.set(xlabel="file size, MB", ylabel="KL divergence from the float model", yscale="log", title=title)
    axes.yaxis.set(major_formatter="{x:g}", major_locator=plt.LogLocator(subs=(1, 2, 5)), minor_formatter="")
    axes.margins(x=0.1)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("source", "calibration", "evaluation"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--bits", type=float, nargs="+", default=[4.5, 5.29, 6.16])
    parser.add_argument("--chart", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file, logits = Path(folder, "model.gguf"), Path(folder, "logits")
        llama("perplexity", *on_text(given.source, given.evaluation), "--kl-divergence-base", logits)
        inputs = given.source, given.calibration, file
        ours, theirs = (
            [measured(name, file, given.evaluation, logits) for name in names]
            for names in (budgets(given.model, given.bits, *inputs), presets(*inputs))
        )
    if given.chart:
        draw(ours, theirs, given.model, given.chart)


if __name__ == "__main__":
    main()
