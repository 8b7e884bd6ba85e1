"""PyTorch's, CuPy's and JAX's arrays as operands and as results, and the order of work on their streams."""

import gc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from reference import assert_same, small_integers

import clgemm
from clgemm import quant

# About 50 ms, in which the host gets far ahead of the stream.
CYCLES = 100_000_000


@pytest.fixture(params=["torch", "cupy", "jax"])
def library(request):
    """The functions from NumPy, from DLPack, and to NumPy."""
    module = request.getfixturevalue(request.param)
    if request.param == "torch":
        return lambda x: module.from_numpy(x).cuda(), module.from_dlpack, lambda x: x.cpu().numpy()
    if request.param == "cupy":
        return module.asarray, module.from_dlpack, module.asnumpy
    return module.numpy.asarray, module.numpy.from_dlpack, np.asarray


def test_every_operation_takes_them(rng, cuda, library):
    there, imported, back = library
    a, b, image = (small_integers(rng, shape, "float32") for shape in [(70, 256), (256, 40), (2, 3, 9, 9)])
    filters, w = small_integers(rng, (4, 3, 3, 3), "float32"), quant.quantize(b, quant.QParams(1.0, bits=8))
    for operation, *arrays in [
        (clgemm.gemm, a, b),
        (clgemm.matmul, a, b),
        (clgemm.gemmlowp, np.int8(a), np.int8(b)),
        (clgemm.conv2d, image, filters),
        (lambda x: quant.conv2d(x, quant.quantize(filters, quant.QParams(1.0))), image),
        (lambda x, bias: quant.linear(x, w, bias), a, b[0]),
        (lambda x: clgemm.topk(x, 5).values, a),
        (lambda x: quant.quantize(x, format="q4_k", axis=0).dequantize(), b),
        (lambda x, queries: clgemm.Index(x, device=cuda).search(queries, 3).values, a, a[:5].copy()),
    ]:
        result = operation(*map(there, arrays))
        assert result.device is cuda
        assert_same(back(imported(result)), operation(*arrays))


def test_they_are_shared_and_written_in_place(rng, library):
    there, imported, _ = library
    a = small_integers(rng, (33, 33), "float32")
    x, out = there(a), there(0 * a)
    assert clgemm.gemm(x, x, out=out) is out
    shared = clgemm.to_device(out)
    assert_same(shared, a @ a)
    assert clgemm.to_device(imported(shared))._memory == shared._memory


def test_views_of_tensors(rng, torch):
    a = torch.from_numpy(small_integers(rng, (64, 66), "float32")).cuda()
    z = torch.complex(a, a + 1)
    for x in (
        a[1:, 1:],
        a.T,
        a[::2, ::3],
        a[:1].expand(5, 66),
        a[:0],
        z.conj().imag,
        z.conj(),
        torch.nn.Parameter(a),
    ):
        assert torch.equal(torch.from_dlpack(clgemm.matmul(x, x.T)), x.detach() @ x.detach().T)
    expected, out = a[:, :64] @ a[:, :64], torch.zeros(64, 130, device="cuda")
    clgemm.gemm(a[:, :64], a[:, :64], out=out[:, 1:129:2])
    assert torch.equal(out[:, 1:129:2], expected) and not out[:, ::2].any()
    clgemm.gemm(a[:, :64], a[:, :64], out=a[:, 2:])
    assert torch.equal(a[:, 2:], expected)


def test_negative_strides_go_both_ways(rng, cupy):
    a = small_integers(rng, (9, 9), "float32")
    product = clgemm.gemm(cupy.asarray(a)[::-1], cupy.asarray(a)[:, ::-1])
    assert_same(cupy.from_dlpack(product[::-1]).get(), a @ a[:, ::-1])


def test_an_operand_that_came_from_out_is_seen_to_overlap_it(rng, torch):
    a = small_integers(rng, (700, 700), "float32")
    ours = clgemm.to_device(a, "cuda")
    theirs = torch.from_dlpack(ours)
    assert_same(clgemm.gemm(theirs, theirs, out=ours), a @ a)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_small_floats_need_no_copy(torch, dtype):
    x = torch.arange(8.0, device="cuda").reshape(2, 4).to(getattr(torch, dtype))
    result = clgemm.gemm(x, x.T, out_dtype=ml_dtypes.bfloat16)
    tensor = torch.from_dlpack(result)
    assert tensor.dtype == torch.bfloat16 and tensor.data_ptr() == result._memory[1]
    assert tensor.tolist() == [[14, 38], [38, 126]]


def test_refusals(torch):
    x = torch.ones(4, 4, device="cuda")
    with pytest.raises(ValueError, match=r"a is on <clgemm.Device cuda:0.* and b is on <clgemm.Device 0"):
        clgemm.gemm(x, clgemm.to_device(np.ones((4, 4), "f"), 0))
    with pytest.raises(ValueError, match="requires gradients"):
        clgemm.gemm(x, x, out=torch.nn.Parameter(x.clone()))
    with pytest.raises(ValueError, match="no device cuda:99"):
        clgemm.to_device([1.0], "cuda:99")
    with pytest.raises((BufferError, TypeError)):
        clgemm.gemm(x.to_sparse(), x)


def test_a_shortage_names_the_other_library(cuda):
    with pytest.raises(MemoryError, match=r"empty_cache"):
        clgemm.empty(cuda._details["memory_bytes"] - (1 << 20), "uint8", cuda)


def test_work_goes_on_the_current_stream_and_nothing_waits(rng, torch):
    w = quant.quantize(small_integers(rng, (4096, 64), "float32"), quant.QParams(1.0, bits=4))
    x, stream = torch.zeros(2, 4096, device="cuda"), torch.cuda.Stream()
    for _ in range(2):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(CYCLES)
            y = torch.from_dlpack(quant.linear(x.add_(1), w)) * 2
            is_waiting = not stream.query()
    stream.synchronize()
    assert is_waiting
    assert_same(y.cpu().numpy(), np.tile(4 * w.dequantize().sum(0), (2, 1)))


def test_results_and_scratch_memory_pass_between_streams(torch):
    a, streams = torch.ones(64, 8192, device="cuda"), [torch.cuda.Stream() for _ in range(2)]
    clgemm.gemm(clgemm.gemm(a, a.T), clgemm.gemm(a, a.T))
    torch.cuda.synchronize()
    with torch.cuda.stream(streams[0]):
        torch.cuda._sleep(CYCLES)
        first = clgemm.gemm(a * 2, a.T)
    with torch.cuda.stream(streams[1]):
        assert (np.asarray(clgemm.gemm(first, first)) == 64 * 16384.0**2).all()


def test_a_result_is_not_reused_while_its_consumer_reads_it(torch):
    a, stream = torch.ones(64, 64, device="cuda"), torch.cuda.Stream()
    b = 3 * a
    torch.from_dlpack(clgemm.gemm(a, a)).clone()
    torch.cuda.synchronize()
    result = clgemm.gemm(a, a)
    with torch.cuda.stream(stream):
        tensor = torch.from_dlpack(result)
        torch.cuda._sleep(CYCLES)
        copy = tensor.clone()
    del result, tensor
    clgemm.gemm(b, b)
    stream.synchronize()
    assert (copy == 64).all()


def test_a_tensor_may_be_freed_while_another_stream_reads_it(torch):
    stream, out = torch.cuda.Stream(), torch.empty(256, 256, device="cuda")
    x = torch.ones(256, 256, device="cuda")
    clgemm.gemm(x, x, out=out)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(CYCLES)
        clgemm.gemm(x, x, out=out)
    del x
    _ = [torch.zeros(256, 256, device="cuda") for _ in range(8)]
    stream.synchronize()
    assert (out == 256).all()


def test_a_jax_array_is_held_until_it_has_been_read(torch, jax, cuda):
    x, slow = jax.numpy.ones((256, 256)), torch.ones(256, 256, device="cuda")
    clgemm.gemm(slow, x)
    torch.cuda._sleep(CYCLES)
    result = clgemm.gemm(slow, x + 1)
    gc.collect()
    jax.block_until_ready([x * 0 for _ in range(8)])
    assert (np.asarray(result) == 512).all()


def test_two_libraries_on_their_own_streams(torch, cupy):
    a, out = torch.zeros(64, 64, device="cuda"), cupy.zeros((64, 64), "f")
    for turn in range(1, 4):
        cupy.cuda.Device().synchronize()
        # Each of CuPy's streams is destroyed after its turn.
        with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(CYCLES)
            clgemm.gemm(a.add_(1), cupy.full((64, 64), turn, "f"), out=out)
            assert (out.get() == 64 * turn * turn).all()


def test_threads_on_their_own_streams_share_weights(rng, torch):
    w = quant.quantize(small_integers(rng, (8192, 96), "float32"), quant.QParams(1.0, bits=4))
    sums = torch.from_numpy(w.dequantize().sum(0)).cuda()
    torch.cuda.synchronize()

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            inputs = (torch.full((1 + number, 8192), turn + 0.0, device="cuda") for turn in range(200))
            results = [torch.from_dlpack(quant.linear(x, w)).clone() for x in inputs]
            return all((y == turn * sums).all() for turn, y in enumerate(results))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_large_copies(rng, cuda, torch):
    x = rng.integers(256, size=37_000_001, dtype=np.uint8)
    assert_same(clgemm.to_device(x, cuda).numpy(), x)
    pinned = torch.ones(1000).pin_memory()
    torch.cuda._sleep(CYCLES)
    copy = clgemm.to_device(pinned, cuda)
    pinned.zero_()
    assert copy.numpy().all()
