"""help() gives each public function a readable signature, and an example that runs."""

import contextlib
import doctest
import importlib
import inspect

import numpy as np
import pytest
from tiers import thorough

import clgemm

MODULES = [clgemm, clgemm.quant]
for optional in ("dask", "onnx", "torch"):
    with contextlib.suppress(ImportError):
        MODULES.append(importlib.import_module(f"clgemm.{optional}"))
PUBLIC = {
    f"{module.__name__}.{name}": (module, getattr(module, name))
    for module in MODULES
    for name in module.__all__
    if callable(getattr(module, name))
}
WITH_EXAMPLES = [name for name, (_, thing) in PUBLIC.items() if ">>>" in str(thing.__doc__)]
SLOW = (".tune", "dask.gemm")
NEEDS = {"clgemm.from_pyopencl": "pyopencl", "clgemm.quant.load": "gguf", "clgemm.quant.save": "safetensors"}


@pytest.fixture
def own_settings(tmp_path, monkeypatch):
    """Examples save files, tune and set the default device."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLGEMM_CACHE_DIR", str(tmp_path))
    device = clgemm.default_device()
    yield
    clgemm.set_default_device(device)
    clgemm._core.set_tuning(device, [])


@pytest.mark.parametrize("name", PUBLIC)
def test_help_is_readable(name):
    _, thing = PUBLIC[name]
    assert thing.__doc__
    if not inspect.isclass(thing):
        assert ">>> " in thing.__doc__
    if not inspect.isclass(thing) or inspect.isfunction(thing.__init__):
        for parameter in inspect.signature(thing).parameters.values():
            assert len(str(parameter)) < 100, "NumPy's ArrayLike, spelt out, takes five lines"


@pytest.mark.sweep
@pytest.mark.unsanitized
@pytest.mark.parametrize("name", [thorough(name) if name.endswith(SLOW) else name for name in WITH_EXAMPLES])
def test_examples_run(name, own_settings):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    module, thing = PUBLIC[name]
    names = {"np": np, "clgemm": clgemm, **{each: getattr(module, each) for each in module.__all__}}
    examples = doctest.DocTestParser().get_doctest(thing.__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted and not failed
