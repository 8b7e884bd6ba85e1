"""Layers to quantize, and the methods' formulas in NumPy."""

import numpy as np

INT4 = {"bits": 4, "axis": 0, "block": 32}


def correlated(rng, samples, width, rank=12):
    return rng.standard_normal((samples, rank)) @ rng.standard_normal((rank, width)) + rng.standard_normal(
        (samples, width)
    )


def layer(rng, k=72, n=40, samples=600):
    """Weights, then inputs to calibrate and to test on. They are correlated, and a few are outliers."""
    x = correlated(rng, 2 * samples, k)
    x[:, ::17] *= 20
    return rng.standard_normal((k, n), np.float32), *np.split(x.astype(np.float32), 2)


def output_errors(x, w, quantized):
    return x.astype(np.float64) @ (np.asarray(quantized.dequantize(), np.float64) - w)


def output_error(x, w, quantized):
    return np.square(output_errors(x, w, quantized)).sum()


def damped_hessian(x):
    """As docs/methods.md has it, for samples without gradients, a sink or dead inputs."""
    x = x.astype(np.float64)
    (samples, k), hessian = x.shape, x.T @ x
    typical_sample = np.exp(np.log(np.square(x).sum(1)).mean())
    sizes, shares = np.sqrt(hessian.diagonal()), np.square(x) / np.square(x).sum(1, keepdims=True)
    typical = min(np.sort(sizes)[k // 2], np.sqrt(typical_sample * samples / k))
    kurtosis = np.sort(np.square(shares).mean(0) / shares.mean(0) ** 2)[k // 2]
    share = 0.005 + 0.2 * np.clip(kurtosis / 3, 1, 10) * min(k / samples, np.sqrt(k / samples))
    np.fill_diagonal(hessian, 1.0001 * (sizes**2 + share * typical * (typical + sizes)))
    return hessian


def papers_gptq(w, hessian, order, rounded):
    """Frantar et al.'s update by the inverse Hessian. `rounded` takes a row's index and its values."""
    inverse, remaining, result = np.linalg.inv(hessian), w.astype(np.float64), np.empty(w.shape)
    for k in order:
        result[k] = rounded(k, remaining[k])
        remaining -= np.outer(inverse[k] / inverse[k, k], remaining[k] - result[k])
        inverse -= np.outer(inverse[k] / inverse[k, k], inverse[k])
    return result
