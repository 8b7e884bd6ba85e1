"""Calls that are captured in CUDA graphs. A replay must give the bits of an ordinary call."""

import ctypes
import gc
import time

import numpy as np
import pytest

import clgemm
from clgemm import quant

REPLAYS = 300


def captured(torch, call):
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph


def check_replays(torch, call, x, outputs, between=lambda: None):
    """`call` takes an input and the outputs. Each replay has another input than the one before."""
    inputs = [(torch.randn_like(x, dtype=torch.float32) * (9 + i)).to(x.dtype) for i in range(7)]
    expected = [[torch.empty_like(out) for out in outputs] for _ in inputs]
    for given, results in zip(inputs, expected, strict=True):
        call(given, *results)
    graph, wrong = captured(torch, lambda: call(x, *outputs)), torch.zeros((), device="cuda")
    between()
    for replay in range(REPLAYS):
        x.copy_(inputs[replay % 7])
        graph.replay()
        for out, result in zip(outputs, expected[replay % 7], strict=True):
            wrong += (out != result).any()
    assert not wrong and not torch.equal(expected[0][0], expected[1][0])


GROUPS = {"bits": 4, "axis": 0, "block": 128}
COLUMNS = {"symmetric": True, "axis": 1}


@pytest.mark.parametrize(
    ("rows", "scheme", "quantize_x"),
    [
        (1, GROUPS, None),
        (64, {"format": "q4_k", "axis": 0}, None),
        (1, COLUMNS, "int8"),
        (16, COLUMNS, "int8"),
        (16, GROUPS, "int8"),
        (5, {"format": "fp8_e4m3", "axis": 1}, "fp8_e4m3"),
        (300, COLUMNS, "int8"),
        (8, {"format": "nvfp4", "axis": 0, "rotate": 32}, "nvfp4"),
    ],
    ids=str,
)
@pytest.mark.parametrize("columns", [1024, 14336])
def test_layers(torch, rows, columns, scheme, quantize_x):
    w, bias = quant.quantize(torch.randn(4096, columns, device="cuda") / 64, **scheme), np.ones(columns, "f")
    x, y = (torch.zeros(rows, size, dtype=torch.float16, device="cuda") for size in (4096, columns))
    check_replays(torch, lambda x, y: quant.linear(x, w, bias, quantize_x=quantize_x, out=y), x, [y])


@pytest.mark.parametrize("shape", [(1024, 1024, 1024), (8, 64, 16384), (33, 35, 37)], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_products(torch, shape, dtype):
    (m, n, k), product = shape, clgemm.gemmlowp if dtype == "int8" else clgemm.gemm
    a, b = (torch.randn(size, device="cuda").to(getattr(torch, dtype)) for size in [(m, k), (k, n)])
    out = torch.from_dlpack(product(a, b)).clone()
    check_replays(torch, lambda a, out: product(a, b, out=out), a, [out])


def test_a_convolution(torch):
    x, w = (torch.randn(size, device="cuda").half() for size in [(2, 14, 14, 256), (64, 3, 3, 256)])
    out = torch.from_dlpack(clgemm.conv2d(x, w, layout="NHWC")).clone()
    check_replays(torch, lambda x, out: clgemm.conv2d(x, w, layout="NHWC", out=out), x, [out])


@pytest.mark.parametrize("k", [10, 30000])
def test_top_k(torch, k):
    x = torch.zeros(2, 100_000, device="cuda")
    op, outputs = clgemm.TopK(x, k), [each.clone() for each in torch.topk(x, k)]
    check_replays(torch, lambda x, *outputs: op(x, out=outputs), x, outputs)


def test_a_search_and_other_calls_without_out(torch, cuda):
    index = clgemm.Index(torch.randn(50_000, 64, device="cuda"), device=cuda)
    x, out = torch.zeros(4, 64, device="cuda"), torch.zeros(4, 4, device="cuda")

    def call(x, out):
        values = index.search(x, 10).values
        out.copy_(torch.from_dlpack(values @ values.T))

    check_replays(torch, call, x, [out])


def test_a_graph_outlives_whatever_else_is_called_or_released(torch, cuda):
    layers = [quant.quantize(torch.randn(4096, 4096, device="cuda") / 64, **COLUMNS) for _ in range(2)]
    layers[1] = quant.quantize(layers[1].dequantize(), format="nf4", axis=0)
    x, hidden, y = torch.zeros(3, 4, 4096, dtype=torch.float16, device="cuda")
    noise = []

    def call(x, y):
        quant.linear(quant.linear(x, layers[0], quantize_x="int8", out=hidden), layers[1], out=y)

    def disturb():
        for rows in range(5, 25):
            for w in layers:
                quant.linear(torch.ones(rows, 4096, dtype=torch.float16, device="cuda"), w)
        layers.clear()
        gc.collect()
        clgemm.release_memory(cuda)
        noise.extend(
            clgemm.to_device(np.full(1 << size, 255, np.uint8), cuda) for size in [*range(9, 25)] * 3
        )

    check_replays(torch, call, x, [y], disturb)
    assert all((array.numpy() == 255).all() for array in noise)


def test_a_graphs_memory_goes_with_it(torch, cuda):
    x = torch.zeros(8192, 1, device="cuda")
    clgemm.gemm(x, x.T)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        address = clgemm.gemm(x, x.T)._memory[1]
    clgemm.release_memory(cuda)
    assert is_allocated(address)
    del graph
    for _ in range(100):
        clgemm.release_memory(cuda)
        if not is_allocated(address):
            break
        time.sleep(0.01)
    assert not is_allocated(address)


def is_allocated(address):
    kind, memory_type = ctypes.c_uint(), 2
    ask = ctypes.CDLL("libcuda.so.1").cuPointerGetAttribute
    return ask(ctypes.byref(kind), memory_type, ctypes.c_ulonglong(address)) == 0


def test_what_cannot_be_captured_says_why_and_spoils_nothing(torch, cuda):
    x, out = torch.ones(2, 64, 64, device="cuda")
    clgemm.gemm(x, x, out=out), clgemm.gemm(x, np.ones((64, 64), "f"), out=out)
    doomed, graph = [clgemm.empty(1 << 20, "uint8", cuda)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call, reason in [
            (lambda: clgemm.gemm(x, np.ones((64, 64), "f"), out=out), "copies from the host"),
            (
                lambda: clgemm.gemm(x, x, activation="elu", out=out, kernel="blocks_4x8x4/3"),
                "builds a kernel",
            ),
            (lambda: clgemm.to_device(x).numpy(), "to the host|waits"),
            (lambda: clgemm.synchronize(cuda), "waits for the device"),
        ]:
            with pytest.raises(ValueError, match=f"({reason}).*cannot be captured"):
                call()
        doomed.clear()
        clgemm.release_memory(cuda)
        clgemm.gemm(x, x, out=out)
    x.fill_(2)
    graph.replay()
    assert (out == 256).all()


def test_memory_may_be_freed_while_pytorch_captures(torch, cuda):
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    doomed = clgemm.empty(5 << 30, "uint8", cuda)
    with torch.cuda.graph(graph):
        x += 1
        del doomed
    graph.replay()
    assert (x == 2).all()


def test_our_own_arrays_join_pytorchs_capture(torch, cuda):
    x, out = (clgemm.to_device(np.ones((8, 8), "f"), cuda) for _ in range(2))
    graph = captured(torch, lambda: clgemm.gemm(x, x, out=out))
    torch.from_dlpack(x).fill_(3)
    graph.replay()
    assert (out.numpy() == 72).all()


def test_cupys_capture(cupy):
    x, out = cupy.ones((2, 8, 16384), "f"), cupy.zeros((8, 8), "f")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        clgemm.gemm(x[0], x[1].T, out=out)
        stream.begin_capture()
        clgemm.gemm(x[0], x[1].T, out=out)
        graph = stream.end_capture()
        x.fill(2)
        graph.launch()
        assert (out.get() == 4 * 16384).all()


@pytest.mark.parametrize("tokens", [1, 32, 700])
def test_experts_that_each_replay_chooses_anew(torch, tokens):
    w = quant.quantize(torch.randn(16, 1024, 1536, device="cuda") / 32, format="q4_0", axis=1)
    x, y = (
        torch.zeros(tokens, *shape, dtype=torch.bfloat16, device="cuda") for shape in [(1024,), (4, 1536)]
    )
    check_replays(torch, lambda x, y: quant.linear(x, w, experts=x[:, :16].topk(4).indices, out=y), x, [y])
