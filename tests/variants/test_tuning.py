import json
import subprocess
import sys

import numpy as np
import pytest

import clgemm
from clgemm import _core, _tuner, _tuning_file

# What a file of format 1 holds. It must open in every later version.
CHOICE = {
    "dtype": "float32",
    "precision": "highest",
    "prepared": False,
    "m": 100,
    "n": 200,
    "k": 300,
    "batches": 1,
    "kernel": "blocks_4x8x4",
}
FORMAT_1 = {
    "version": 1,
    "device": "a device",
    "platform": "a platform",
    "driver": "1.0",
    "choices": [CHOICE],
}
PRINT_CHOICES = """
import clgemm
for m, dtype in [(100, 'f4'), (140, 'f4'), (200, 'f4'), (100, 'f2')]:
    a, b = clgemm.TensorInfo((m, 300), dtype), clgemm.TensorInfo((300, 200), dtype)
    print(clgemm.Gemm(a, b).kernel.name == 'blocks_4x8x4')
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("CLGEMM_CACHE_DIR", str(tmp_path))
    yield _tuning_file.path_of(_core.open_device(None))
    _core.set_tuning(clgemm.default_device(), [])


@pytest.fixture
def few_variants(monkeypatch):
    """Building every variant is the business of test_variants.py."""
    monkeypatch.setattr(_tuner, "kernels", lambda *args, **options: clgemm.kernels(*args, **options)[-3:])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_choice_serves_nearby_shapes_in_a_new_process(path, run_python, encoding):
    path.write_text(json.dumps(FORMAT_1), encoding)
    result = run_python("-c", PRINT_CHOICES)
    assert (result.stdout.split(), result.stderr) == (["True", "True", "False", "False"], "")


def test_a_kernel_that_no_longer_exists_leaves_the_choice_to_the_rules(path, run_python):
    path.write_text(json.dumps({**FORMAT_1, "choices": [{**CHOICE, "kernel": "retired"}]}))
    result = run_python("-c", PRINT_CHOICES)
    assert (result.stdout.split(), result.stderr) == (["False"] * 4, "")


@pytest.mark.parametrize(
    "text",
    [
        "",
        json.dumps(FORMAT_1)[:-9],
        "[]",
        json.dumps({**FORMAT_1, "version": 2}),
        json.dumps({**FORMAT_1, "choices": [CHOICE, {**CHOICE, "m": "100"}]}),
        json.dumps({**FORMAT_1, "choices": [CHOICE, {**CHOICE, "dtype": "floot"}]}),
        json.dumps({**FORMAT_1, "choices": [{**CHOICE, "dtype": "float32,,"}]}),
        json.dumps({**FORMAT_1, "choices": [{"m": 1}]}),
    ],
    ids=range(8),
)
def test_a_damaged_file_gives_one_warning_and_the_rules(path, run_python, text):
    path.write_text(text)
    result = run_python("-W", "always", "-c", PRINT_CHOICES)
    assert result.stdout.split() == ["False"] * 4
    assert result.stderr.count("RuntimeWarning") == 1 and str(path) in result.stderr


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_tune_stores_winners_and_keeps_the_rest(path, few_variants, capsys, dtype):
    path.write_text(json.dumps(FORMAT_1))
    plain, prepared = clgemm.tune([(30, 40, 50, 2)], dtype)
    assert "100%" in capsys.readouterr().err
    stored = json.loads(path.read_text())
    assert stored["device"] == clgemm.default_device().name and CHOICE in stored["choices"]
    assert [choice["kernel"] for choice in stored["choices"] if choice["m"] == 30] == [
        plain.kernel,
        prepared.kernel,
    ]
    assert set(path.parent.iterdir()) == {path, path.with_suffix(".lock")}
    operator = clgemm.Gemm if dtype == "float32" else clgemm.GemmLowp
    op = operator(clgemm.TensorInfo((2, 30, 50), dtype), clgemm.TensorInfo((2, 50, 40), dtype))
    assert op.kernel.name == plain.kernel.partition("/")[0]


def test_a_layers_choice_is_kept_apart_from_gemms(path, monkeypatch):
    (forced,) = [kernel for kernel in clgemm.kernels("linear", "float32") if kernel.name == "w4a16_gemv128_4"]
    monkeypatch.setattr(_tuner, "kernels", lambda *arguments, **options: [forced])
    w = clgemm.quant.quantize(np.ones((50, 40)), bits=4, axis=0, block=32)
    x, before = np.ones((100, 50), "f"), clgemm.Gemm(np.ones((100, 50), "f"), np.ones((50, 40), "f")).kernel
    assert _tuner._Linear(x, w, None).kernel != forced
    (result,) = clgemm.tune([(100, 40, 50)], "float32", weight_bits=4, progress=False)
    assert json.loads(path.read_text())["choices"][0]["weight_bits"] == 4 and result.kernel.startswith(
        forced.name
    )
    assert _tuner._Linear(x, w, None).kernel == forced
    assert clgemm.Gemm(x, np.ones((50, 40), "f")).kernel == before


@pytest.mark.parametrize(("dtype", "precision"), [("bfloat16", "highest"), ("float8_e4m3fn", "fast")])
def test_small_floats_are_tuned(path, few_variants, dtype, precision):
    plain, _ = clgemm.tune([(30, 40, 50)], dtype, precision="fast", progress=False)
    assert {(c["dtype"], c["precision"]) for c in json.loads(path.read_text())["choices"]} == {
        (dtype, precision)
    }
    op = clgemm.Gemm(clgemm.TensorInfo((30, 50), dtype), clgemm.TensorInfo((50, 40), dtype), precision="fast")
    assert op.kernel.name == plain.kernel.partition("/")[0]


def test_a_variant_with_a_wrong_result_never_wins(path, few_variants, monkeypatch):
    configure = _tuner._Product.configure

    def sabotaged(product, kernel):
        if kernel and "both_packed" not in kernel:
            return clgemm.Gemm(product.a, product.b, alpha=2)
        return configure(product, kernel)

    monkeypatch.setattr(_tuner._Product, "configure", sabotaged)
    with pytest.warns(RuntimeWarning, match="its result is wrong"):
        results = clgemm.tune([(20, 20, 20)], "float32", progress=False)
    assert {result.kernel.partition("/")[0] for result in results} == {"blocks_4x8x4_both_packed"}


def test_tune_loses_no_file(path, few_variants):
    path.write_text("{oops")
    clgemm.tune([(8, 8, 8)], "float32", progress=False)
    assert path.with_suffix(".damaged").read_text() == "{oops"
    path.write_text('{"version": 2}')
    with pytest.raises(ValueError, match="newer clgemm"):
        clgemm.tune([(8, 8, 8)], "float32", progress=False)
    assert path.read_text() == '{"version": 2}'


@pytest.mark.parametrize(
    ("shapes", "dtype", "error"),
    [
        ((8, 8, 8), "float32", TypeError),
        ([(8, 8)], "float32", ValueError),
        ([(8, 0, 8)], "int8", ValueError),
        ([(8, 8, 8)], "int32", TypeError),
    ],
)
def test_refusals(path, shapes, dtype, error):
    with pytest.raises(error, match="tune: "):
        clgemm.tune(shapes, dtype)


def test_nothing_is_measured_that_cannot_end_well(path, monkeypatch):
    monkeypatch.setattr(_tuner, "measure", lambda *arguments: pytest.fail("a shape was measured"))
    for options in [{}, {"weight_bits": 4}]:
        with pytest.raises(
            MemoryError, match=r"tune: the shape \(1000000, 1000000, 1, 1\) needs 4000000000000"
        ):
            clgemm.tune([(8, 8, 8), (10**6, 10**6, 1)], "float32", **options)
    path.touch()
    monkeypatch.setenv("CLGEMM_CACHE_DIR", str(path / "under a file"))
    with pytest.raises(OSError, match="set CLGEMM_CACHE_DIR"):
        clgemm.tune([(8, 8, 8)], "float32")


STORE_MANY = """
import sys, clgemm
from clgemm._tuning_file import Choice, store
device = clgemm._core.open_device(None)
print(flush=True)
sys.stdin.read()
for m in range(1, 51):
    store(device, [Choice("float32", "highest", False, m, int(sys.argv[1]), 1, 1, "blocks_4x8x4")])
"""


@pytest.mark.unsanitized
def test_processes_that_store_at_once_lose_nothing(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", STORE_MANY, n], **pipes) for n in "12"]
    for writer in writers:
        writer.stdout.readline()
        writer.stdout.close()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(json.loads(path.read_text())["choices"]) == 100


@pytest.mark.unsanitized
def test_the_command_line(path, run_python):
    assert run_python("-m", "clgemm", "bench", "--size", "64").stdout.count("x)") == 8
    assert str(path) in run_python("-m", "clgemm", "tune", "8x8x8").stdout and path.exists()
    assert "is not MxNxK" in run_python("-m", "clgemm", "tune", "8x8").stderr
