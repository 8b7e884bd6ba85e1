"""Work that is larger than the device, and work that is longer than the user's patience."""

import sys

import ml_dtypes
import numpy as np
import pytest
from reference import ON_GPU, apply_stage, assert_same, integer_product, random, small_integers, topk

import clgemm
from clgemm import _core, _pieces

ON_POCL = clgemm.default_device().platform == "Portable Computing Language"


@pytest.fixture
def in_pieces(monkeypatch):
    """Gives the operations as on a device that takes no array over 400 bytes, and counts the pieces."""
    pieces = []

    def limited(name):
        function = getattr(_core, name)

        def call(*args, **kwargs):
            try:
                result = function(*args, **{key: x for key, x in kwargs.items() if key != "out"})
            except ValueError as error:
                pytest.fail(f"a piece was refused: {error}")
            operands = [*args[:2], *(kwargs.get(key) for key in ("a", "b", "acc"))]
            arrays = [*operands, *(result if name == "topk" else [result])]
            if any(isinstance(x, np.ndarray) and x.nbytes > 400 for x in arrays):
                return _pieces.retry(name, args, kwargs, MemoryError("too large"), clgemm.default_device())
            pieces.append(name)
            return function(*args, **kwargs)

        return call

    for name in ("gemm", "gemmlowp", "requantize", "topk", "linear"):
        monkeypatch.setattr(_core, name, limited(name))
    monkeypatch.setattr(_pieces, "_SMALLEST_BYTES", 0)
    yield _core
    assert len(pieces) > 1


SHAPES = [
    ((23, 9), (9, 31)),
    ((3, 1, 7, 5), (4, 5, 6)),
    ((40,), (3, 40, 9)),
    ((5, 30, 7), (7,)),
    ((900,), (900,)),
    ((2, 700), (700, 2)),
]


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES)
@pytest.mark.sweep
def test_gemm_in_pieces(rng, in_pieces, a_shape, b_shape):
    a, b = small_integers(rng, a_shape, "float32"), small_integers(rng, b_shape, "float32")
    c = small_integers(rng, (a @ b).shape[-1:], "float32")
    result = in_pieces.gemm(a, b, c, alpha=2, beta=-3, activation="relu")
    assert type(result) is type(a @ b)
    assert_same(result, np.maximum(2 * (a @ b) - 3 * c, np.float32(0)))


@pytest.mark.sweep
def test_float16_pieces_are_summed_in_float32(in_pieces):
    a = np.r_[2048, np.ones(1023)].astype(np.float16) * np.repeat(np.float16([1, 2**-10]), [2, 1022])
    assert in_pieces.gemm(a, np.ones(1024, np.float16)) == 2050


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
@pytest.mark.sweep
def test_small_floats_in_pieces(in_pieces, dtype):
    """bfloat16 lacks both 257, the first piece's sum, and 259, the total."""
    a = np.zeros(1000, dtype)
    a[[0, 1, 400, 999]] = 256, 1, 1, 1
    result = in_pieces.gemm(a, np.ones_like(a), out_dtype="bfloat16")
    assert (result.dtype, result) == ("bfloat16", 260)
    values, indices = in_pieces.topk(a, 4)
    assert_same(values, np.array([256, 1, 1, 1], dtype))
    assert indices.tolist() == [0, 1, 400, 999]


def test_pieces_with_out_and_resident_operands(rng, in_pieces):
    a = small_integers(rng, (20, 20), "float32")
    expected = a @ a
    assert_same(in_pieces.gemm(a, clgemm.prepare(a)), expected)
    resident = in_pieces.gemm(clgemm.to_device(a), a)
    assert isinstance(resident, clgemm.DeviceArray)
    assert_same(resident, expected)
    for out in [clgemm.empty((20, 20), "float32").T, np.empty((20, 40), np.float32)[::-1, ::2], a]:
        assert in_pieces.gemm(a, a, out=out) is out
        assert_same(out, expected)


@pytest.mark.parametrize(("batches", "m", "n", "k"), [((), 23, 31, 9), ((3,), 9, 14, 5), ((), 2, 2, 900)])
@pytest.mark.sweep
def test_gemmlowp_and_requantize_in_pieces(rng, in_pieces, batches, m, n, k):
    a, b, bias = random(rng, (*batches, m, k), "uint8"), random(rng, (k, n), "int8"), rng.integers(-99, 99, n)
    zeros = {"a_zero_point": random(rng, (*batches, m, 1), "uint8"), "b_zero_point": random(rng, n, "int8")}
    sums = integer_product(a, b, bias, **zeros)
    stage = clgemm.Dequantize(rng.random(n), row_scale=rng.random(m), bias=rng.random(n))
    assert_same(in_pieces.gemmlowp(a, b, bias, **zeros, output=stage), apply_stage(sums, stage))
    assert_same(in_pieces.requantize(integer_product(a, b, **zeros), stage, bias), apply_stage(sums, stage))


@pytest.mark.parametrize(("m", "n", "k"), [(9, 14, 5), (1, 2, 900)])
@pytest.mark.parametrize("bias_batches", [(5,), ()], ids=str)
@pytest.mark.sweep
def test_parameters_per_batch_in_pieces(rng, in_pieces, bias_batches, m, n, k):
    a, b = random(rng, (m, k), "uint8"), random(rng, (5, k, n), "int8")
    zeros = {"a_zero_point": 3, "b_zero_point": random(rng, (5, 1, n), "int8")}
    bias = rng.integers(-99, 99, (*bias_batches, 1, n))
    stage = clgemm.Dequantize(rng.random((5, 1, n)), bias=rng.random(n))
    expected = apply_stage(integer_product(a, b, bias, **zeros), stage)
    assert_same(in_pieces.gemmlowp(a, b, bias, **zeros, output=stage), expected)
    assert_same(in_pieces.requantize(integer_product(a, b, **zeros), stage, bias), expected)


@pytest.mark.parametrize(("shape", "axis", "k"), [((1000,), -1, 9), ((3, 700), 1, 5), ((50, 4, 6), 0, 50)])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_in_pieces(rng, in_pieces, shape, axis, k, largest):
    x = rng.choice(np.float32([0, -0.0, 1, 2, np.nan]), shape, p=[0.005, 0.005, 0.97, 0.015, 0.005])
    for actual, expected in zip(
        in_pieces.topk(x, k, axis, largest=largest), topk(x, k, axis, largest), strict=True
    ):
        assert_same(actual, expected)


@pytest.mark.parametrize("x_shape", [(3, 5, 8), (3, 5, 1, 8), (3, 5, 4, 8)])
def test_experts_in_pieces(in_pieces, rng, x_shape):
    """Even one token's rows are too large, so the axis of its experts is cut too."""
    w = clgemm.quant.QuantizedArray(rng.integers(-9, 9, (6, 8, 40)), clgemm.quant.QParams(1.0))
    x, ids = rng.integers(-9, 9, x_shape).astype("f"), rng.integers(0, 6, (3, 5, 4))
    expected = (x.reshape(3, 5, -1, 1, 8) @ w.dequantize()[ids])[..., 0, :]
    assert np.array_equal(clgemm.quant.linear(x, w, experts=ids), expected)


SMALL_DEVICE = """
import clgemm, numpy as np, pytest
from clgemm import quant
column = np.arange(9000, dtype="f")[:, None] % 100
assert np.array_equal(clgemm.gemm(column, column.T), column * column.T)
weights = quant.quantize(column.T, quant.QParams(1.0))
assert np.array_equal(quant.linear(column, weights), column * column.T)

x = np.zeros(300 << 20, np.int8)
x[[5, -1]] = 1, 2
assert clgemm.topk(x, 3).indices.tolist() == [x.size - 1, 5, 0]

with pytest.raises(MemoryError, match="at most 268435456; pass a NumPy array as out"):
    clgemm.gemm(clgemm.to_device(column), column.T)
with pytest.raises(MemoryError, match="at most 268435456; a row .* only for k up to"):
    clgemm.topk(x, x.size // 2)
with pytest.raises(MemoryError, match="at most 268435456$"):
    clgemm.Gemm(column, column.T)
with pytest.raises(MemoryError, match="at most 268435456$"):
    clgemm.to_device(x)
"""


@pytest.mark.skipif(not ON_POCL, reason="only PoCL can be made small")
def test_a_device_with_small_buffers(run_python):
    result = run_python("-c", SMALL_DEVICE, POCL_MEMORY_LIMIT="1")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_result_that_no_memory_holds_is_refused():
    column = np.broadcast_to(np.float32(1), (2**24, 1))
    with pytest.raises(MemoryError, match=r"at most \d+, and the host's \d+ cannot hold the result either"):
        clgemm.gemm(column, column.T)


def test_a_layers_result_that_no_memory_holds_is_refused():
    x, w = np.broadcast_to(np.float32(1), (2**24, 4)), clgemm.quant.quantize(np.ones((4, 10**5), "f"))
    with pytest.raises(MemoryError, match="cannot hold the result either"):
        clgemm.quant.linear(x, w)


LIMIT = 150_000_000
CONTROL_GROUPS = {
    "an ancestor's": {
        "proc/self/cgroup": "0::/pod/job\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
        "sys/fs/cgroup/pod/memory.max": f"{LIMIT}\n",
    },
    "version 1, mounted at the group": {
        "proc/self/cgroup": "5:cpu:/memory\n4:blkio,memory:/docker/f00\n0::/\n",
        "sys/fs/cgroup/memory/memory/memory.limit_in_bytes": "1\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{LIMIT}\n",
    },
}


@pytest.mark.parametrize(
    ("groups", "pose", "resident"),
    list(zip(CONTROL_GROUPS, ["cpu", "gpu"], ["refused", "taken"], strict=True)),
)
def test_a_containers_memory_limit(run_with_shim, tmp_path, groups, pose, resident):
    if not ON_POCL:
        pytest.skip("a card's memory is its own")
    for name, text in CONTROL_GROUPS[groups].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert run_with_shim("in_container.py", pose, SHIM_ROOT=str(tmp_path)) == [
        str(LIMIT),
        "refused",
        resident,
    ]


LITTLE_ADDRESS_SPACE = """
import clgemm, mmap, pytest, resource
clgemm.to_device([1]).numpy()
used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
resource.setrlimit(resource.RLIMIT_AS, (used + 100_000_000,) * 2)
with pytest.raises(MemoryError):
    clgemm.empty(2**28, "f4").numpy()
print(clgemm.to_device([1]).numpy())
"""


@pytest.mark.intel
@pytest.mark.unsanitized
@pytest.mark.skipif(ON_GPU or sys.platform != "linux", reason="limits the host's memory, through /proc")
def test_a_limit_on_the_address_space(run_python):
    result = run_python("-c", LITTLE_ADDRESS_SPACE)
    assert (result.stdout, result.stderr) == ("[1]\n", "")


def test_a_product_that_goes_in_parts_has_the_bits_of_a_whole_one(rng):
    m = 16384 if ON_GPU else 700 * clgemm.default_device()._details["compute_units"]
    a, b = random(rng, (m, 2048), "float32"), random(rng, (2048, 1000 if ON_GPU else 200), "float32")
    b = np.tile(b, 8 if ON_GPU else 1)
    whole = clgemm.gemm(clgemm.to_device(a), clgemm.to_device(b), kernel="blocks_4x8x4")
    assert_same(clgemm.gemm(a, b, kernel="blocks_4x8x4"), whole.numpy())


INTERRUPTED_PRODUCT = """
import clgemm, numpy as np, signal
small = np.ones((8, 8), "f")
def handler(number, frame):
    assert clgemm.gemm(small, small)[0, 0] == 8
    raise KeyboardInterrupt
signal.signal(signal.SIGALRM, handler)

# Far more work than any device does within the test's time limit, in little memory.
endless = np.broadcast_to(np.float32(1), (2**14, 2**20))
op = clgemm.Gemm(endless, endless.T, kernel="blocks_4x8x4")
signal.setitimer(signal.ITIMER_REAL, 0.5)
try:
    op(endless, endless.T)
except KeyboardInterrupt:
    print(clgemm.gemm(small, small)[0, 0])
"""

INTERRUPTED_WAIT = """
import clgemm, numpy as np, os, signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
row = np.ones(16384 if clgemm.default_device().type == "gpu" else 4096, "f")
a = clgemm.to_device(np.outer(row, row))
for _ in range(100):
    result = clgemm.gemm(a, a)
for wait in (clgemm.synchronize, result.numpy, lambda: clgemm.gemm(row, a), lambda: clgemm.to_device(row)):
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        wait()
    except KeyboardInterrupt:
        print("interrupted", flush=True)
os._exit(0)
"""


def test_a_long_product_is_interrupted_and_the_next_call_works(run_python):
    assert run_python("-c", INTERRUPTED_PRODUCT).stdout == "8.0\n"


def test_waiting_for_resident_work_is_interrupted(run_python):
    assert run_python("-c", INTERRUPTED_WAIT).stdout == "interrupted\n" * 4


@pytest.mark.parametrize(("shape", "k"), [((2**23,), 2**22), ((512, 2**15), 64)], ids=["sorted", "in heaps"])
def test_top_k_in_parts(rng, shape, k):
    """Each compute unit adds to the length from which work goes in parts."""
    units = min(clgemm.default_device()._details["compute_units"], 4)
    x = rng.integers(0, 256, (shape[0] * units, *shape[1:]), np.uint8)
    expected = np.argsort(~x, kind="stable")[..., :k]
    assert np.array_equal(clgemm.topk(x, k).indices, expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_long_work_on_the_host_that_cannot_be_interrupted(run_python):
    """Pausing the process makes any call a long one."""
    script = """if True:
        import subprocess, numpy, clgemm.quant
        q = clgemm.quant.quantize(numpy.ones((2048, 2048), "f4"), format="q4_0", axis=1)
        pauses = subprocess.Popen("sleep .05; kill -STOP $PPID; sleep .3; kill -CONT $PPID;" * 3, shell=True)
        while pauses.poll() is None:
            assert q.dequantize()[-1, -1] == 1
    """
    assert run_python("-c", script).returncode == 0
