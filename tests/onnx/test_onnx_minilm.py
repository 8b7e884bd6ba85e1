"""all-MiniLM-L6-v2 in Xenova's exports, which take a download of 114 MB."""

import numpy as np
import pytest
from onnx_models import TIERS, assert_close, helper, in_runtime, onnx
from reference import assert_same

import clgemm
from clgemm.quant import compare

pytestmark = [*TIERS, pytest.mark.download]


def download(name):
    return pytest.importorskip("huggingface_hub").hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}")


@pytest.fixture
def feeds(rng):
    ids = rng.integers(2000, 9000, (2, 16))
    mask = np.int64(np.arange(16) < [[16], [11]])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def test_the_float_model_and_our_quantization_of_it(feeds, tmp_path):
    path = download("model.onnx")
    model = clgemm.onnx.Model(path)
    assert len(model.layers) == 51
    assert_close(model.run(feeds), in_runtime(path, feeds))
    q = model.quantize([], activations=None)
    assert min(report.sqnr_db for report in model.compare(q, feeds).values()) > 20
    q.save(tmp_path / "q.onnx")
    onnx.checker.check_model(tmp_path / "q.onnx", full_check=True)
    assert_close(q.run(feeds), in_runtime(tmp_path / "q.onnx", feeds), 1e-4)


def test_the_quantized_model_and_each_of_its_integer_layers(feeds):
    path = download("model_quantized.onnx")
    model, proto = clgemm.onnx.Model(path), onnx.load(path)
    rows = [
        {name: x[row : row + 1, :length] for name, x in feeds.items()} for row in (0, 1) for length in (4, 16)
    ]
    ratios = [compare(in_runtime(path, row), model.run(row))["last_hidden_state"].sqnr_db for row in rows]
    # Once a float's last bit tips a rounding, later layers spread it, as between ONNX Runtime's own levels.
    assert max(ratios) > 100 and min(ratios) > 15

    layers = [node for node in proto.graph.node if node.op_type == "MatMulInteger"]
    assert len(layers) == 36 and {node.name for node in layers} < set(model.layers)
    inner = model.run(feeds, {name for node in layers for name in (*node.input, *node.output)})
    for node in layers:
        given = {name: inner[name] for name in node.input}
        # As uint8, the weights do not saturate ONNX Runtime's sums on a CPU without VNNI.
        given |= {name: np.asarray(given[name].view(np.uint8) ^ np.uint8(128)) for name in node.input[1::2]}
        inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, None) for name in given]
        graph = helper.make_graph(
            [node], "layer", inputs, [helper.make_empty_tensor_value_info(node.output[0])]
        )
        alone = helper.make_model(graph, opset_imports=proto.opset_import, ir_version=proto.ir_version)
        assert_same(inner[node.output[0]], in_runtime(alone, given)[node.output[0]])
