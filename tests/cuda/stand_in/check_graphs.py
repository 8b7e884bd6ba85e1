"""Captured calls. Leaving capture() is an error if anything invalidated it."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fake_cuda import DEFAULT_STREAM, Array, Stream, Streamless, capture, is_allocated

import clgemm
from clgemm import quant

# A product in two parts, whose sums meet in scratch memory.
SPLIT = {"kernel": "blocks_4x8x4/2"}


def full(value, shape=(4, 64)):
    return Array(np.full(shape, value, "f"))


@pytest.fixture(autouse=True)
def stream(cuda):
    with Stream() as stream:
        yield stream


@pytest.fixture
def product(cuda):
    """A product that has been called once, with its operands and its `out`."""
    a, b, out = full(1), full(1, (64, 4)), full(0, (4, 4))
    op = clgemm.Gemm(a, b, **SPLIT)
    assert op.workspace_bytes
    op(a, b, out=out)
    clgemm.release_memory(cuda)
    return op, a, b, out


def test_a_replay_reads_its_operands_as_they_are_then(product):
    op, a, b, out = product
    out.set(0)
    with capture() as graph:
        op(a, b, out=out)
    assert not out.get().any()
    for value in range(2, 5):
        a.set(value)
        graph.replay()
        assert (out.get() == 64 * value).all()
    graph.destroy()


def test_scratch_is_shared_with_no_other_call_or_graph(product, cuda):
    op, a, b, out = product
    fives = np.full(op.workspace_bytes, 5, np.uint8)
    clgemm.empty(fives.size, "uint8", cuda)
    with capture() as graph:
        op(a, b, out=out)
    with capture() as other:
        unwritten = clgemm.empty(fives.size, "uint8", cuda)
    later = [clgemm.to_device(fives, cuda) for _ in range(3)]
    graph.replay()
    assert (out.get() == 64).all() and (unwritten.numpy() == 255).all()
    assert all((array.numpy() == 5).all() for array in later)
    graph.destroy(), other.destroy()


def test_a_capture_takes_nothing_that_queued_work_still_uses(product):
    """A replay has no place in the library's order."""
    op, a, b, _ = product
    pooled = op(a, b)._memory
    with capture() as graph:
        assert op(a, b)._memory != pooled
    graph.destroy()


def test_scratch_is_reused_within_a_capture_and_freed_with_the_graph(state, product, cuda):
    op, a, b, out = product
    before = state.live_buffer_bytes, state.live_objects, state.live_blocks
    with capture() as graph:
        op(a, b, out=out)
        with_one = state.live_buffer_bytes
        op(a, b, out=out), op(a, b, out=out)
    clgemm.release_memory(cuda)
    assert state.live_buffer_bytes == with_one > before[0]
    a.set(2)
    graph.replay()
    graph.destroy()
    clgemm.release_memory(cuda)
    assert (out.get() == 128).all()
    clgemm.release_memory(cuda)
    assert (state.live_buffer_bytes, state.live_objects, state.live_blocks) == before


def test_a_graph_outlives_operators_the_pool_and_its_weights(weights, cuda):
    held = [weights(3), clgemm.Requantize([1, 2, 3, 4, 5], dtype="int32")]
    x, y, acc, scaled = full(1, (1, 32)), full(0, (1, 6)), *(Array(np.ones((4, 5), "i")) for _ in range(2))

    def call():
        quant.linear(x, held[0], out=y), clgemm.requantize(acc, held[1], out=scaled)

    call()
    with capture() as graph:
        call()
    held.clear()
    clgemm._core.set_tuning(cuda, [])
    gc.collect()
    noise = [clgemm.to_device(np.full(size, 9, np.uint8), cuda) for size in range(16, 1025, 16)]
    clgemm.release_memory(cuda)
    x.set(2), acc.set(2)
    graph.replay()
    assert (y.get() == 192).all() and (scaled.get() == [2, 4, 6, 8, 10]).all()
    assert all((array.numpy() == 9).all() for array in noise)
    graph.destroy()


def test_our_own_arrays_join_the_capture(cuda):
    x, out = (clgemm.to_device(np.ones((4, 4), "f"), cuda) for _ in range(2))
    clgemm.gemm(x, x)
    with capture() as graph:
        clgemm.gemm(x, x, out=out)
    assert (out.numpy() == 1).all()
    graph.replay()
    assert (out.numpy() == 4).all()
    graph.destroy()


def test_a_result_is_exported_within_a_capture(product):
    op, a, b, out = product
    with capture() as graph:
        out.copy_from(op(a, b))
    a.set(2)
    graph.replay()
    assert (out.get() == 128).all()
    graph.destroy()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda op, a, b: op(a, np.ones((64, 4), "f")), "copies from the host"),
        (lambda op, a, b: clgemm.to_device(np.ones(5 << 20, "uint8"), "cuda"), "copies from the host"),
        (lambda op, a, b: clgemm.to_device(a).numpy(), "copies to the host"),
        (lambda op, a, b: clgemm.gemm(a, b, activation="elu"), "builds a kernel"),
        (lambda op, a, b: clgemm.synchronize("cuda"), "waits for the device"),
    ],
    ids=["upload", "staged", "download", "build", "wait"],
)
def test_a_refusal_says_why_and_leaves_the_capture_valid(product, call, reason):
    op, a, b, out = product
    with capture() as graph:
        with pytest.raises(ValueError, match=f"{reason}, so it cannot be captured"):
            call(op, a, b)
        op(a, b, out=out)
    a.set(2)
    graph.replay()
    assert (out.get() == 128).all()
    graph.destroy()


def test_a_shortage_in_a_capture_is_named(state, cuda, monkeypatch):
    """Outside a capture, the call would go on in pieces."""
    x, out = full(1, (256, 256)), full(0, (256, 256))
    clgemm.gemm(x, x, out=out, **SPLIT)
    clgemm.release_memory(cuda)
    monkeypatch.setattr(state, "cuda_memory_bytes", 0)
    with capture() as graph, pytest.raises(MemoryError, match="bytes were asked for"):
        clgemm.gemm(x, x, out=out, **SPLIT)
    graph.destroy()


def test_weights_are_not_packed_in_a_capture(weights):
    """Only a replay would do it, and calls before that would read memory that was never written."""
    x, y, first, second = full(1, (1, 32)), full(0, (1, 6)), weights(1), weights(2)
    quant.linear(x, first, out=y)
    assert (second.dequantize().numpy() == 2).all()
    with capture() as graph, pytest.raises(ValueError, match="packs its weights, so it cannot be captured"):
        quant.linear(x, second, out=y)
    graph.destroy()
    assert (quant.linear(x, second).numpy() == 64).all()


def test_memory_that_is_released_in_a_capture_is_freed_after_it(cuda):
    pooled = clgemm.empty(64, "uint8", cuda)._memory[1]
    with capture() as graph:
        clgemm.release_memory(cuda)
    graph.destroy()
    clgemm.release_memory(cuda)
    assert not is_allocated(pooled)


def test_an_array_is_held_through_a_capture_that_forbids_the_default_stream(cuda):
    with DEFAULT_STREAM:
        theirs = clgemm.to_device(Streamless(np.ones((4, 4), "f")))
        result, held = clgemm.gemm(theirs, theirs), theirs._memory[1]
    with Stream(flags=0), capture() as graph:
        del theirs
    graph.destroy()
    assert is_allocated(held) and (result.numpy() == 4).all()
    clgemm.synchronize(cuda)
    assert not is_allocated(held)


def test_another_thread_may_do_anything_during_a_capture(product, cuda):
    op, a, b, out = product

    def work():
        big = np.ones(5 << 20, "uint8")
        result = clgemm.gemm(np.ones((4, 4), "f"), np.ones((4, 4), "f"), activation="relu", device=cuda)
        is_right = (result == 4).all() and clgemm.to_device(big, cuda).numpy().all()
        clgemm.synchronize(cuda), clgemm.release_memory(cuda)
        return is_right

    with capture() as graph, ThreadPoolExecutor(1) as pool:
        op(a, b, out=out)
        assert pool.submit(work).result()
    a.set(2)
    graph.replay()
    assert (out.get() == 128).all()
    graph.destroy()
