"""Time whole models in clgemm.torch, against PyTorch alone.

python benchmarks/torch_speed.py generate            SmolLM2-135M on the CPU; it downloads 270 MB
python benchmarks/torch_speed.py eager graph gptq    Llama 3 8B's shape on CUDA, with random weights
"""

import argparse
import time

import torch
import transformers
from method import Contender, race

import clgemm.torch

LLAMA_3_8B = {"vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
W4 = {"bits": 4, "symmetric": True, "block": 128, "scale_dtype": "bfloat16"}
CONTEXT, NEW_TOKENS = 128, 32
SEQUENCES, LENGTH = 32, 2048


def llama(blocks: int) -> torch.nn.Module:
    config = transformers.LlamaConfig(num_hidden_layers=blocks, **LLAMA_3_8B)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def show(title: str, contenders: dict[str, Contender], tokens: int = 1) -> None:
    timings = race(contenders)
    float_seconds = next(iter(timings.values())).seconds
    for name, timing in timings.items():
        rate, ratio = tokens / timing.seconds, float_seconds / timing.seconds
        print(f"{title}, {name}: {1e3 / rate:.3f} ms a token, {rate:.1f} tokens/s, {ratio:.2f} x", flush=True)


def generate(blocks: int) -> None:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    options = {"activations": "int8", "progress": False}
    models = {
        "float32": model,
        "q4_0": clgemm.torch.quantize(model, weights=lambda *_: {"format": "q4_0"}, **options),
        "q4_0 with a float head": clgemm.torch.quantize(model, weights={"format": "q4_0"}, **options),
    }

    def run(model: torch.nn.Module) -> None:
        model.generate(torch.tensor([[1]]), min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS)

    show("generate", {name: Contender(run, [(each,)]) for name, each in models.items()}, NEW_TOKENS)


def one_token(model: torch.nn.Module, in_graph: bool) -> Contender:
    """Decode the token that follows CONTEXT others."""
    cache, ids = (
        transformers.StaticCache(model.config, 2 * CONTEXT),
        torch.ones(1, CONTEXT, dtype=torch.long).cuda(),
    )
    model(ids, past_key_values=cache)
    token, forward = ids[:, :1], torch.compile(model, fullgraph=True) if in_graph else model
    lengths = [layer.cumulative_length for layer in cache.layers]

    def step() -> None:
        forward(token, past_key_values=cache)
        torch._foreach_sub_(lengths, 1)

    if not in_graph:
        return Contender(step, [()], torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    step()
    with torch.cuda.graph(graph):
        step()
    # The graph reads what step() holds.
    return Contender(lambda _: graph.replay(), [(step,)], torch.cuda.synchronize)


@torch.no_grad()
def decode(blocks: int, in_graph: bool) -> None:
    model = llama(blocks)
    q = clgemm.torch.quantize(model, weights=W4, progress=False)
    with_head = clgemm.torch.quantize(q, weights=lambda *_: W4, skip="*embed*", progress=False)
    models = {"bfloat16": model, "4 bits": q, "4 bits with the head": with_head}
    show("graph" if in_graph else "eager", {name: one_token(each, in_graph) for name, each in models.items()})


def gptq(blocks: int) -> None:
    model, samples = llama(blocks), torch.randint(LLAMA_3_8B["vocab_size"], (SEQUENCES, 1, LENGTH)).unbind()
    start = time.perf_counter()
    clgemm.torch.quantize(model, samples, weights=W4, progress=False)
    torch.cuda.synchronize()
    print(f"GPTQ of {blocks} blocks on {SEQUENCES * LENGTH} tokens: {time.perf_counter() - start:.1f} s")


CASES = {
    "generate": generate,
    "eager": lambda blocks: decode(blocks, in_graph=False),
    "graph": lambda blocks: decode(blocks, in_graph=True),
    "gptq": gptq,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--blocks", type=int, default=32, help="how many of Llama's 32 blocks to build")
    arguments = parser.parse_args()
    for case in arguments.cases:
        if case != "generate":
            clgemm.set_default_device("cuda")
        CASES[case](arguments.blocks)
