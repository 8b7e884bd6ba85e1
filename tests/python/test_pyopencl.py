"""Memory that is shared with PyOpenCL: the same bytes, in order, for as long as either side holds them."""

import gc
import threading
import weakref

import numpy as np
import pytest
from reference import assert_same, needs_opencl_queue

import clgemm
from clgemm import quant

pytestmark = needs_opencl_queue
cl = pytest.importorskip("pyopencl")
cla = pytest.importorskip("pyopencl.array")
cl_tools = pytest.importorskip("pyopencl.tools")

X = (np.arange(64, dtype=np.float32) % 7).reshape(8, 8)
IDENTITY = np.eye(8, dtype=np.float32)


def new_context():
    return cl.Context([clgemm.empty(1, "uint8").to_pyopencl().queue.device])


@pytest.fixture(scope="module")
def queue():
    """The first that clgemm meets in its context."""
    context = new_context()  # on Intel's runtime, a queue does not keep it alive
    queue = cl.CommandQueue(context)
    clgemm.from_pyopencl(cla.to_device(queue, X))
    return queue


@pytest.fixture(params=["the first queue", "another queue"])
def any_queue(request, queue):
    return queue if request.param == "the first queue" else cl.CommandQueue(queue.context)


@pytest.fixture
def gate(queue):
    """Gives an event that completes a little later, by when work that ignores it has run."""
    timers = []

    def make(context=queue.context):
        event = cl.UserEvent(context)
        timers.append(threading.Timer(0.1, event.set_status, [cl.command_execution_status.COMPLETE]))
        timers[-1].start()
        return event

    yield make
    for timer in timers:
        timer.join()


def write_later(queue, array, values, gate):
    source = cla.to_device(queue, values)
    return cl.enqueue_copy(queue, array.base_data, source.data, byte_count=values.nbytes, wait_for=[gate])


@pytest.mark.sweep
def test_operations_take_them_directly(any_queue):
    a, out = cla.to_device(any_queue, X), cla.to_device(any_queue, 0 * X)
    product = clgemm.gemm(a, a.T, a[1])
    assert_same(product, X @ X.T + X[1])
    assert product.to_pyopencl().context == any_queue.context
    assert product.device is clgemm.from_pyopencl(a).device is clgemm.to_device(a).device
    assert product.device not in clgemm.devices() and product.device.name == clgemm.default_device().name
    assert clgemm.gemm(X, a, out=out) is out
    assert_same(out.get(), X @ X)
    assert_same((clgemm.to_device(a) @ a).to_pyopencl().get(), X @ X)
    assert_same(clgemm.matmul(a, X), X @ X)
    assert_same(clgemm.prepare(a).numpy(), X)
    assert clgemm.TensorInfo.of(a.T) == clgemm.TensorInfo.of(X.T)


@pytest.mark.thorough
def test_quantized_layers_take_them(queue):
    a = cla.to_device(queue, X)
    w = quant.quantize(a, quant.QParams(1.0, bits=4))
    assert w.values.device is clgemm.from_pyopencl(a).device
    assert_same(quant.linear(a, w, a[0]), X @ X + X[0])


@pytest.mark.sweep
def test_convolutions_take_them(queue):
    x, w, bias = (cla.to_device(queue, each) for each in (X[None, None], X[None, None, :1, :2], X[0, 2:3]))
    weights = quant.quantize(w, quant.QParams([1.0], bits=4, axis=0))
    for convolve, filters in (
        (clgemm.conv2d, w),
        (clgemm.conv2d, clgemm.PackedFilters(w)),
        (quant.conv2d, weights),
    ):
        out = cla.to_device(queue, np.zeros((1, 1, 8, 7), np.float32))
        assert convolve(x, filters, bias, out=out) is out
        assert_same(out.get()[0, 0], X[:, 1:] + 2)


@pytest.mark.parametrize("key", [np.s_[:], np.s_[1:, 3:], np.s_[::-2, 5], np.s_[2:2]])
def test_views_go_both_ways(queue, key):
    a = cla.to_device(queue, X)
    assert_same(clgemm.from_pyopencl(a[key]), X[key])
    for d in (clgemm.from_pyopencl(a), clgemm.to_device(X)):
        back = clgemm.from_pyopencl(d[key].to_pyopencl())
        assert back.device is d.device
        assert_same(back, X[key])


def test_writes_show_on_the_other_side(any_queue):
    a = cla.to_device(any_queue, X)
    d = clgemm.to_device(X)
    for theirs, ours in [(a, clgemm.from_pyopencl(a)), (d.to_pyopencl(), d)]:
        theirs.set(2 * X)
        assert_same(ours, 2 * X)
        clgemm.gemm(X[0], IDENTITY, out=ours[3])
        assert_same(theirs.get()[2:4], np.stack([2 * X[2], X[0]]))


@pytest.mark.parametrize("use", [np.asarray, lambda d: d @ IDENTITY, lambda d: d[::-1].copy()[::-1]])
def test_a_use_follows_events_that_came_after_sharing(queue, gate, use):
    a = cla.to_device(queue, 0 * X)
    d = clgemm.from_pyopencl(a)
    assert_same(use(d), 0 * X)
    a.add_event(write_later(cl.CommandQueue(queue.context), a, X, gate()))
    assert_same(use(d), X)


def test_a_use_follows_the_queue(any_queue, gate):
    a = cla.to_device(any_queue, 0 * X)
    assert_same(clgemm.gemm(IDENTITY, a), 0 * X)
    write_later(any_queue, a, X, gate())
    assert_same(clgemm.gemm(IDENTITY, a), X)


@pytest.mark.parametrize("follows", ["events", "the queue"])
def test_pyopencl_follows_our_work(queue, any_queue, gate, follows):
    a, out = cla.to_device(queue, 0 * X), cla.to_device(any_queue, 0 * X)
    clgemm.gemm(a, a, out=out)
    write_later(queue, a, X, gate())
    clgemm.gemm(a, a, out=out)
    result = np.empty_like(X)
    if follows == "events":
        out.get(cl.CommandQueue(queue.context), result)
    else:
        cl.enqueue_copy(any_queue, result, out.data)
    assert_same(result, X @ X)


def test_an_input_is_not_overwritten_before_it_is_read(queue, gate):
    a, b = cla.to_device(queue, X), cla.to_device(cl.CommandQueue(queue.context), X)
    clgemm.gemm(a, b).numpy()
    write_later(queue, a, X, gate())
    product = clgemm.gemm(a, b)
    b.set(0 * X)
    assert_same(product, X @ X)


def test_an_export_follows_our_work(gate):
    d = clgemm.to_device(0 * X)
    shared = d.to_pyopencl()
    (d @ d).numpy()
    write_later(shared.queue, shared, X, gate(shared.context))
    assert_same((d @ d).to_pyopencl().get(cl.CommandQueue(shared.context)), X @ X)


def test_events_do_not_pile_up(queue):
    a = cla.to_device(queue, X)
    for _ in range(50):
        clgemm.gemm(a, a).numpy()
    assert len(a.events) <= 2


@pytest.mark.parametrize("is_out_of_order", [True, False])
def test_a_context_without_an_in_order_queue(is_out_of_order):
    flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    context = new_context()
    a = cla.to_device(cl.CommandQueue(context, properties=flag * is_out_of_order), X)
    assert_same(clgemm.from_pyopencl(a if is_out_of_order else a.with_queue(None)), X)


def test_our_pool_leaves_exported_memory_alone():
    shared = clgemm.to_device(X)[2:].to_pyopencl()
    gc.collect()
    clgemm.to_device(0 * X)
    clgemm.release_memory()
    assert_same(shared.get(), X[2:])
    assert shared.base_data.reference_count == 1


def test_their_pool_gets_its_memory_back_after_the_last_view(queue):
    pool = cl_tools.MemoryPool(cl_tools.ImmediateAllocator(queue))
    back = clgemm.from_pyopencl(cla.to_device(queue, X, allocator=pool))[1:].to_pyopencl()
    view = clgemm.from_pyopencl(back)[1:]
    del back
    cla.to_device(queue, 0 * X, allocator=pool)
    assert pool.active_blocks == 1
    assert_same(view, X[2:])
    del view
    assert pool.active_blocks == 0


def test_a_context_ends_with_the_last_thing_that_uses_it():
    context = new_context()
    unused = context.reference_count
    queue = cl.CommandQueue(context)
    device = weakref.ref(clgemm.gemm(cla.to_device(queue, X), X).device)
    gc.collect()
    assert device()._details["pooled_bytes"] and device()._details["programs_built"]

    a = cla.to_device(queue, X)
    holders = [clgemm.gemm(a, a)[1:], clgemm.Gemm(X, X, device=device()), clgemm.gemm(a, a).to_pyopencl()]
    del a, queue
    assert_same(holders.pop().get(), X @ X)
    assert_same(holders.pop()(X, X), X @ X)
    assert_same(holders.pop(), (X @ X)[1:])
    assert device() is None and context.reference_count == unused


def test_a_device_that_outlives_pyopencls_objects_has_an_empty_pool():
    context = new_context()
    queue = cl.CommandQueue(context)
    device = clgemm.gemm(cla.to_device(queue, X), X).device
    del queue
    assert device._details["pooled_bytes"] == 0


@pytest.mark.parametrize("is_export", [False, True])
def test_a_queue_is_flushed_before_another_waits_for_it(queue, monkeypatch, is_export):
    """The runtimes at hand start work without that, so the calls are watched."""
    a = cla.to_device(cl.CommandQueue(queue.context), X)
    d = clgemm.from_pyopencl(a)
    if is_export:
        d = d.copy()
        a = d.to_pyopencl()
    third, held = cl.CommandQueue(queue.context), cl.UserEvent(queue.context)
    a.add_event(write_later(third, a, 2 * X, held))
    unflushed, faults, queued = {third}, [], cl.command_execution_status.QUEUED

    def watched(enqueue):
        def call(own, wait_for=()):
            pending = [event for event in wait_for if event.command_execution_status == queued]
            faults.extend({event.command_queue for event in pending} & unflushed - {own})
            unflushed.add(own)
            return enqueue(own, wait_for=list(wait_for))

        return call

    flush = cl.CommandQueue.flush
    monkeypatch.setattr(cl.CommandQueue, "flush", lambda own: (unflushed.discard(own), flush(own)))
    for name in ("enqueue_marker", "enqueue_barrier"):
        monkeypatch.setattr(cl, name, watched(getattr(cl, name)))
    d._link.before_use()
    d._link.after_use()
    held.set_status(cl.command_execution_status.COMPLETE)
    assert not faults
    assert_same(d, 2 * X)


def test_a_sub_buffer_overlaps_its_parent(queue):
    step = queue.device.mem_base_addr_align // 8
    x = np.resize(X, (2 * step, 8))
    whole = cla.to_device(queue, x)
    part = cla.Array(queue, (step, 8), x.dtype, data=whole.data.get_sub_region(step, 32 * step))
    clgemm.gemm(whole[:step], X, out=part)
    expected = x[:step] @ X
    assert_same(part.get(), expected)
    assert_same(clgemm.from_pyopencl(part)[1:].to_pyopencl().get(), expected[1:])


def test_what_cannot_be_shared_is_refused(queue):
    a = cla.to_device(queue, X)
    for wrong, error, message in [
        (X, TypeError, "not a ndarray"),
        (cla.empty(queue, 3, ">f4"), TypeError, "dtype >f4"),
        (cla.Array(queue, 3, "f4", data=a.data, offset=2), ValueError, "multiples of its item size"),
        (cla.Array(queue, 65, "f4", data=a.data), ValueError, "outside its buffer"),
        (cla.Array(queue, 2, "f4", data=a.data, strides=(-4,)), ValueError, "outside its buffer"),
    ]:
        with pytest.raises(error, match=message):
            clgemm.from_pyopencl(wrong)
    with pytest.raises(ValueError, match=r"PyOpenCL's context.*to_device"):
        clgemm.gemm(a, clgemm.to_device(X))


def test_other_libraries_are_imported_only_when_used(run_python):
    script = "import sys, clgemm; repr(clgemm.to_device(range(3))); print(*sys.modules)"
    modules = run_python("-c", script).stdout.split()
    assert "clgemm._foreign" in modules and not {"pyopencl", "torch"} & set(modules)
