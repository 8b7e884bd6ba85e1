"""Small uses of each entry point, for the fault and leak tests.

A scenario returns a function that calls only clgemm, and the arrays that the function must return.
Importing this module must not load OpenCL.
"""

import pickle
import sys

import fake_cuda
import numpy as np

import clgemm
from clgemm import quant

SCENARIOS, CUDA_SCENARIOS = {}, {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def cuda_scenario(function):
    """It needs the pose "cuda"."""
    CUDA_SCENARIOS[function.__name__] = function
    return function


def count_arrays():
    """NumPy's arrays are hidden from the garbage collector, but each holds a reference to its dtype."""
    return sum(sys.getrefcount(np.dtype(code)) for code in "?bBhHiIlLefd")


def counting(shape, dtype):
    return (np.arange(np.prod(shape)) % 7).reshape(shape).astype(dtype)


def product(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


@scenario
def float_product():
    a, b, c = (counting(shape, "float32") for shape in [(5, 9), (9, 6), (5, 6)])
    return lambda: [clgemm.gemm(a, b, c)], [a @ b + c]


@scenario
def copied_operands():
    """NumPy cannot keep these copies in its cache of small blocks."""
    a, out = counting((30, 30), ">f4")[::-1], np.empty((30, 60), np.float32)[:, ::2]
    return lambda: [clgemm.gemm(a, a, a, out=out)], [a @ a + a]


@scenario
def resident_overlap():
    a = counting((6, 6), "float32")

    def call():
        x = clgemm.to_device(a)
        clgemm.gemm(x, a, a, out=x)
        clgemm.synchronize()
        return [x.numpy(), x.T.reshape(36).numpy()]

    return call, [a @ a + a, (a @ a + a).T.reshape(36)]


@scenario
def views():
    """On a GPU, the layer's kernel cannot read rows at this offset."""
    w, x = counting((32, 6), "float32"), counting(33, "float32")
    params = quant.QParams(1.0, bits=4)

    def call():
        out = clgemm.empty(6, "float32")
        quant.linear(clgemm.to_device(x)[1:], quant.quantize(w, params), out=out[::-1])
        return [out[::-1].numpy()]

    return call, [x[1:] @ w]


@scenario
def mixed_matmul():
    a, b = counting((5, 9), "int16"), counting((9, 6), "complex64")

    def call():
        return [
            clgemm.matmul(a, b),
            clgemm.matmul(a, b, clgemm.empty((5, 6), "complex128"), dtype="complex64").numpy(),
        ]

    return call, [a @ b] * 2


@scenario
def quantized_product():
    a, b, bias = counting((5, 9), "uint8"), counting((9, 6), "int8"), np.arange(6)
    rows = np.arange(5)

    def call():
        stage = clgemm.Requantize([1] * 6, dtype="int32")
        return [clgemm.gemmlowp(a, b, bias, a_zero_point=rows, b_zero_point=1, output=stage)]

    return call, [product(a - rows[:, None], b - 1) + bias]


@scenario
def operator_on_packed_weights():
    a, b = counting((5, 9), "uint8"), counting((9, 6), "int8")

    def call():
        weights = clgemm.prepare(b)
        op = clgemm.GemmLowp(a, weights, a_zero_point=1)
        workspace = clgemm.empty(op.workspace_bytes, "uint8")
        return [op(a, weights, workspace=workspace), weights.numpy()]

    return call, [product(a.astype(int) - 1, b), b]


@scenario
def requantization():
    acc, stage = counting((4, 5), "int32"), clgemm.Requantize(2, dtype="int32")
    return lambda: [clgemm.requantize(acc, stage)], [2 * acc]


@scenario
def selection():
    x = np.arange(40, dtype=np.float32)[None]
    return lambda: list(clgemm.topk(x, 2)), [[[39, 38]], [[39, 38]]]


@scenario
def search():
    """The second add makes the index grow."""
    x = np.arange(130, dtype=np.float32).reshape(-1, 1)

    def call():
        index = clgemm.Index(x[:128])
        index.add(x[128:])
        return list(index.search(x[2], 1))

    return call, [[258], [129]]


@scenario
def quantized_weights():
    w = counting((32, 6), "float32")
    x, params = counting((70, 32), "float32"), quant.QParams(1.0, bits=4)

    def call():
        weights = quant.quantize(clgemm.to_device(w), params)
        return [quant.linear(x[:1], weights), quant.linear(x, weights), weights.dequantize().numpy()]

    return call, [x[:1] @ w, x @ w, w]


@scenario
def quantized_tensors():
    w = counting((256, 3), "float32")
    whole = quant.quantize(w, format="q3_k", axis=0, rotate=16).dequantize()

    def call():
        here, there = (quant.quantize(x, format="q3_k", axis=0, rotate=16) for x in (w, clgemm.to_device(w)))
        return [here.T[[2, 0]].dequantize(), there[:, 1:].dequantize().numpy()]

    return call, [whole.T[[2, 0]], whole[:, 1:]]


@scenario
def methods():
    w, x = counting((4, 3), "float32"), counting((5, 4), "float32")

    def call():
        statistics = quant.Statistics(4)
        statistics.add(x, x[:, :3])
        q = quant.quantize(w, format="iq4_nl", axis=0, method=("smoothquant", "gptq"), inputs=statistics)
        return [q.dequantize(), pickle.loads(pickle.dumps(statistics)).loss(w, q)]

    return call, call()


@scenario
def weights_that_are_only_packed():
    """Their codes are viewed before the layer, and unpacked after it."""
    x, w = counting((1, 32), "float32"), quant.quantize(counting((32, 3), "float32"), format="q8_0", axis=0)
    values, params = np.array(w.values), w.params

    def call():
        resident = quant.QuantizedArray(clgemm.to_device(values), params)
        return [resident.values.numpy(), quant.linear(x, resident), resident[:, [2]].values.numpy()]

    return call, [values, quant.linear(x, w), values[:, [2]]]


@scenario
def quantized_rows():
    """Each row's largest is 127, so its scale is 1."""
    w, x = counting((32, 6), "float32"), counting((3, 32), "float32")
    x[:, 0] = 127
    params = quant.QParams(1.0)
    return lambda: [quant.linear(x, quant.quantize(w, params), w[0], quantize_x="int8")], [x @ w + w[0]]


@scenario
def experts():
    """The stack is packed and then unpacked. So many rows are sorted."""
    w = quant.quantize(counting((2, 32, 3), "float32"), format="q8_0", axis=1)
    x, ids, values = counting((120, 32), "float32"), np.arange(240).reshape(-1, 2) % 3 % 2, np.array(w.values)

    def call():
        resident = quant.QuantizedArray(clgemm.to_device(values), w.params)
        return [quant.linear(x, resident, experts=ids), resident[1].values.numpy()]

    return call, [quant.linear(x, w, experts=ids), values[1]]


@scenario
def convolution():
    x, w = counting((1, 3, 2, 2), "float32"), counting((2, 3, 2, 2), "float32")

    def call():
        weights = quant.quantize(w, quant.QParams(1.0, bits=4))
        return [clgemm.conv2d(x, w), quant.conv2d(x, weights)]

    return call, [(x * w).sum((1, 2, 3)).reshape(1, 2, 1, 1)] * 2


@scenario
def product_in_pieces():
    """The result is more than a buffer of the pose "small_buffers"."""
    column, c = counting((200, 1), "float32"), counting((200, 200), "float32")
    return lambda: [clgemm.gemm(column, column.T, c)], [column * column.T + c]


@scenario
def long_work():
    """For one core this counts as long, so it goes in parts from the host, and is polled when resident."""
    a, b = np.ones((200, 1, 1, 128), np.float32), np.ones((160, 128, 8), np.float32)

    def call():
        from_host = clgemm.gemm(a, b, kernel="blocks_1x4x8")
        resident = clgemm.gemm(clgemm.to_device(a), clgemm.to_device(b), kernel="blocks_1x4x8")
        return [from_host, resident.numpy()]

    return call, [a @ b] * 2


@scenario
def large_transfer():
    """On a card, this takes several threads and more than one turn of each pinned chunk."""
    x = counting((10 << 20) + 3, "uint8")
    return lambda: [clgemm.to_device(x).numpy()], [x]


@scenario
def first_product():
    """One program, because a sweep from a cold start builds it again for every trial.

    It is a float one, since VNNI's self-check would take a fault for its verdict and choose other programs.
    """
    a = counting((5, 16), "float32")
    return lambda: [clgemm.gemm(a, a.T)], [a @ a.T]


@cuda_scenario
def streams():
    """A result passes between two streams and to a consumer, beside an array that must be held."""
    a, first, second = counting((5, 5), "float32"), fake_cuda.Stream(), fake_cuda.Stream()
    with first:
        x, out = fake_cuda.Array(a), fake_cuda.Array(a)

    def call():
        with first:
            out.set(0)
            square = clgemm.gemm(x, fake_cuda.Streamless(a), x)
        with second:
            cube = clgemm.gemm(square, square, square)
        with first:
            return [out.copy_from(cube).get()]

    square = a @ a + a
    return call, [square @ square + square]


@cuda_scenario
def graph():
    a, stream = counting((5, 5), "float32"), fake_cuda.Stream()
    with stream:
        x, out = fake_cuda.Array(a), fake_cuda.Array(a)

    def call():
        with stream:
            clgemm.gemm(x, x, x, out=out)
            with fake_cuda.capture() as captured:
                clgemm.gemm(clgemm.gemm(x, x, x), x, x, out=out)
            captured.replay()
            captured.destroy()
            return [out.get()]

    return call, [(a @ a + a) @ a + a]
