"""Quantize a small classifier of scikit-learn's digits, and run it in float32 and in int8."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import clgemm
from clgemm.quant import QParams, QuantizedArray, calibrate, linear, quantize

Array = NDArray[Any]
Layer = tuple[Array, Array]


def float_network(hidden: Layer, last: Layer) -> Callable[[Array], Array]:
    hidden_weights, last_weights = clgemm.prepare(hidden[0]), clgemm.prepare(last[0])

    def run(x: Array) -> Any:
        return clgemm.gemm(
            clgemm.gemm(x, hidden_weights, hidden[1], activation="relu"), last_weights, last[1]
        )

    return run


def int8_network(hidden: Layer, last: Layer, calibration: Array) -> Callable[[QuantizedArray], Array]:
    of_hidden = calibrate(clgemm.gemm(calibration, *hidden, activation="relu"), "uint8")
    # A unit that never fires has weights near zero, and without min_scale a bias far beyond int32.
    hidden_weights, last_weights = (
        quantize(weights, symmetric=True, axis=1, min_scale=1e-6) for weights, _ in (hidden, last)
    )

    def run(x: QuantizedArray) -> Any:
        values = linear(x, hidden_weights, hidden[1], activation="relu", output=of_hidden)
        return linear(values, last_weights, last[1])

    return run


def report(name: str, network: Callable[[Any], Array], images: Any, labels: Array) -> None:
    def rank() -> Any:
        return clgemm.topk(network(images), 3).indices

    hits = rank() == labels[:, None]
    top_1, top_3 = hits[:, 0].mean(), hits.any(axis=1).mean()
    seconds = np.median(timeit.repeat(rank, number=1, repeat=500))
    print(f"{name:8} top-1 {top_1:.1%}   top-3 {top_3:.1%}   {seconds * 1e3:.3f} ms")


def main() -> None:
    device = clgemm.default_device()
    print(f"Device: {device.name} ({device.platform})")
    images, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.3, random_state=0
    )
    model = MLPClassifier((128,), max_iter=1000, random_state=0).fit(train, train_labels)
    hidden, last = zip(model.coefs_, model.intercepts_, strict=True)
    print(f"A 64-128-10 network, trained on {len(train)} digits, ranks {len(test)} others:")
    report("float32", float_network(hidden, last), test, test_labels)
    # The pixels are integers from 0 to 16, which the int8 network takes as they are.
    pixels = QuantizedArray((test * 16).astype(np.uint8), QParams(1 / 16, 0, "uint8"))
    report("int8", int8_network(hidden, last, train), pixels, test_labels)


if __name__ == "__main__":
    main()
