"""Order and lifetimes on streams. Only what is waited for runs, so each check picks the worst order."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fake_cuda import DEFAULT_STREAM, Array, Stream, Streamless, cu, is_allocated, made_by, memory_at

import clgemm
from clgemm import quant

PER_THREAD = 2


def full(value, shape=(4, 4), library=Array):
    return library(np.full(shape, value, "f"))


def address(array):
    return array._memory[1]


@pytest.fixture(params=["two", "from_default", "to_default"])
def streams(request, cuda):
    return {
        "two": (Stream(), Stream()),
        "from_default": (DEFAULT_STREAM, Stream()),
        "to_default": (Stream(), DEFAULT_STREAM),
    }[request.param]


def test_work_goes_on_the_current_stream(cuda):
    with Stream() as stream:
        x, out = full(2), full(0)
        assert clgemm.gemm(x, x, out=out) is out
    DEFAULT_STREAM.synchronize()
    assert np.isnan(out.now).all()
    stream.synchronize()
    assert (out.now == 16).all()


def test_nothing_waits_in_calls_on_resident_arrays(state, weights, streams):
    w, x, rows = weights(1), full(1), full(1, (1, 32))
    quant.linear(rows, w)
    out, held, waits = full(0), Streamless(np.ones((4, 4), "f")), state.waits
    for stream in streams * 2:
        with stream:
            out.copy_from(clgemm.gemm(x, clgemm.gemm(x, held, out=out)))
            clgemm.topk(quant.linear(rows, w), 2)
            clgemm.to_device(np.ones(3, "f"), "cuda")
    assert state.waits == waits


def test_a_result_passes_to_another_stream(streams):
    with streams[0]:
        first = clgemm.gemm(x := full(2), x)
    with streams[1]:
        assert (clgemm.gemm(first, first).numpy() == 1024).all()


def test_a_pooled_buffer_is_written_after_its_last_reader(streams):
    with streams[0]:
        x, out = full(1), full(0)
        freed = address(between := clgemm.gemm(x, x))
        clgemm.gemm(between, x, out=out)
        del between
    with streams[1]:
        other = clgemm.to_device(np.full((4, 4), 9, "f"), "cuda")
        assert address(other) == freed and (other.numpy() == 9).all()
    with streams[0]:
        assert (out.get() == 16).all()


def test_packed_weights_and_constants_serve_every_stream(weights, streams):
    stage = clgemm.Requantize([1, 2, 3, 4, 5], dtype="int32")
    with streams[0]:
        w, x, acc = weights(3), full(1, (1, 32)), Array(np.ones((4, 5), "i"))
        quant.linear(x, w), clgemm.requantize(acc, stage)
    with streams[1]:
        y, more = full(2, (1, 32)), Array(np.full((4, 5), 2, "i"))
        assert (clgemm.requantize(more, stage).numpy() == [2, 4, 6, 8, 10]).all()
        assert (quant.linear(y, w).numpy() == 192).all()


@pytest.mark.parametrize("handle", [None, PER_THREAD], ids=["made", "per_thread"])
def test_threads_on_their_own_streams(weights, handle):
    with Stream(handle):
        w = weights(1)

    def work(number):
        with Stream(handle):
            x, outs = full(0, (1, 32)), [full(0, (1, 6)) for _ in range(10)]
            for turn, out in enumerate(outs):
                x.set(number + turn)
                out.copy_from(quant.linear(x, w))
            return [out.get()[0, 0] / 32 - number for out in outs]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [list(range(10))] * 4


@pytest.mark.parametrize("size", [100, (4 << 20) + 1], ids=["direct", "staged"])
def test_copies_keep_their_place(streams, size):
    values = np.arange(size).astype(np.uint8)
    with streams[0]:
        theirs, ours = Array(values), clgemm.to_device(values, "cuda")
        assert (clgemm.to_device(theirs).numpy() == values).all()
        theirs.set(0)
    with streams[1]:
        assert (ours.numpy() == values).all()


def test_pinned_memory_is_read_before_an_upload_returns(cuda):
    pinned = memory_at(made_by("MemHostAlloc", 16, 0), 4, "f")
    pinned[:] = 1
    ours = clgemm.to_device(pinned, cuda)
    pinned[:] = 2
    assert (ours.numpy() == 1).all()


def test_our_arrays_may_be_freed_while_work_is_queued(cuda):
    with Stream():
        ours, out = clgemm.to_device(np.full((4, 4), 3, "f"), cuda), full(0)
        clgemm.gemm(ours, ours, out=out)
        freed = address(ours)
        del ours
    clgemm.release_memory(cuda)
    assert not is_allocated(freed) and (out.now == 36).all()


def test_an_array_without_a_stream_is_held_until_it_has_been_read(cuda):
    with Stream():
        x, y = full(1), full(2, library=Streamless)
        result, held = clgemm.gemm(x, y), y.address
        del y
        clgemm.gemm(x, x)
        assert is_allocated(held) and (result.numpy() == 8).all()
        clgemm.synchronize(cuda)
        assert not is_allocated(held)


def test_an_out_without_a_stream_is_written_when_the_call_returns(cuda):
    with Stream():
        x, out = full(1), full(0, library=Streamless)
        clgemm.gemm(x, x, out=out)
    assert (out.get() == 4).all()


def test_a_consumer_waits_for_a_result(streams):
    with streams[0]:
        result = clgemm.gemm(x := full(1), x)
    with streams[1]:
        assert (full(0).copy_from(result).get() == 4).all()


def test_a_result_is_not_reused_while_its_consumer_reads_it(streams):
    with streams[0]:
        result = clgemm.gemm(x := full(1), x)
        x.set(2)
    with streams[1]:
        copy = full(0).copy_from(result)
    lent = address(result)
    del result
    with streams[0]:
        assert (clgemm.gemm(x, x).numpy() == 16).all()
    with streams[1]:
        taken = [clgemm.empty((4, 4), "f", "cuda") for _ in range(2)]
    with streams[0]:
        (again,) = (array for array in taken if address(array) == lent)
        assert (clgemm.gemm(x, x, out=again).numpy() == 16).all()
    with streams[1]:
        assert (copy.get() == 4).all()


def test_results_that_are_never_reused_seldom_make_a_call_wait(state, cuda):
    x, consumer, waits = full(1), Stream(), []
    for _ in range(400):
        clgemm.gemm(x, x).__dlpack__(stream=consumer.ptr)
        waits.append(state.waits)
    assert 1 < len(set(waits)) <= 400 // 64 + 1


def test_a_result_with_two_consumers_is_reused_by_neither(streams):
    result, copies = clgemm.gemm(x := full(1), x), []
    x.set(2)
    for stream in streams:
        with stream:
            copies.append(full(0).copy_from(result))
    del result
    for stream in streams:
        with stream:
            assert (clgemm.gemm(x, x).numpy() == 16).all()
    for stream, copy in zip(streams, copies, strict=True):
        with stream:
            assert (copy.get() == 4).all()


def test_streams_may_be_destroyed_after_each_call(cuda):
    x = result = clgemm.to_device(np.ones((4, 4), "f"), cuda)
    for _ in range(5):
        with Stream():
            result = clgemm.gemm(result, x)
    assert (result.numpy() == 4**5).all()


def test_the_last_calls_stream_outlives_those_of_later_views(cuda):
    """Freeing an array asks whether that stream is being captured, and no call may come between."""
    with Stream():
        result = clgemm.gemm(x := full(1), x)
        result.__dlpack__(stream=-1)
    for _ in range(3):
        with Stream():
            clgemm.to_device(x)
    freed = address(result)
    del result
    assert not is_allocated(freed)


def test_a_shortage_empties_the_pool_and_then_names_the_other_library(state, monkeypatch, cuda):
    monkeypatch.setattr(state, "cuda_memory_bytes", state.live_buffer_bytes + (3 << 20))
    clgemm.empty(2 << 20, "uint8", cuda)
    ours, theirs = clgemm.empty(3 << 19, "uint8", cuda), made_by("MemAlloc", 1 << 20)
    with pytest.raises(MemoryError, match=r"1048576 bytes were asked for.* only 524288 of .*empty_cache"):
        clgemm.empty(1 << 20, "uint8", cuda)
    cu("MemFree", theirs)
    assert clgemm.empty(1 << 20, "uint8", cuda).device is ours.device
