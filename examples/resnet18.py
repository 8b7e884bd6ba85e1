"""timm's ResNet-18 as an ONNX model, built from its safetensors file without PyTorch."""

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file

REPOSITORY = "timm/resnet18.a1_in1k"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def resnet18(path: str, stages: int = 4) -> ModelProto:
    """Layers have timm's names. Each batch normalization is folded into its convolution, as exporters do.

    Fewer `stages` give a small model whose results mean nothing.
    """
    stored, nodes, constants = load_file(path), [], []

    def add(operator, name, *inputs, weights=(), **attributes):
        roles = zip(("weight", "bias"), weights, strict=False)
        tensors = [numpy_helper.from_array(value, f"{name}.{role}") for role, value in roles]
        constants.extend(tensors)
        names = [*inputs, *(tensor.name for tensor in tensors)]
        nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def convolution(x, name, norm, stride=1):
        scale = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
        w = stored[f"{name}.weight"] * scale[:, None, None, None]
        bias = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * scale
        return add("Conv", name, x, weights=(w, bias), strides=[stride] * 2, pads=[w.shape[-1] // 2] * 4)

    x = add("Relu", "act1", convolution("images", "conv1", "bn1", 2))
    x = add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in range(1, stages + 1) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in stored else 1
        y = add("Relu", f"{block}.act1", convolution(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = convolution(y, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = convolution(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = add("Relu", f"{block}.act2", add("Add", f"{block}.add", y, x))
    x = add("Flatten", "flatten", add("GlobalAveragePool", "global_pool", x))
    add("Gemm", "fc", x, weights=(stored["fc.weight"][:, : 32 * 2**stages], stored["fc.bias"]), transB=1)

    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, ["batch", 3, "height", "width"])
    logits = helper.make_tensor_value_info("fc", TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(nodes, "resnet18", [images], [logits], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def crops(photo: np.ndarray, count: int, side: int, rng: np.random.Generator) -> np.ndarray:
    """Return random squares of an RGB photograph, resized and normalized, as (count, 3, side, side)."""
    height, width, _ = photo.shape
    squares = []
    for size in rng.integers(min(height, width) // 2, min(height, width), count):
        top, left = rng.integers([height - size, width - size])
        square = Image.fromarray(photo[top : top + size, left : left + size])
        squares.append(square.resize((side, side), Image.Resampling.BICUBIC))
    return ((np.float32(squares) / 255 - MEAN) / DEVIATION).transpose(0, 3, 1, 2)
