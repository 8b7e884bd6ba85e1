"""Layers to quantize, and the methods' formulas in NumPy."""

import numpy as np

INT4 = {"bits": 4, "axis": 0, "block": 32}


def correlated(rng, samples, width, rank=12, noise=1):
    shared = rng.standard_normal((samples, rank)) @ rng.standard_normal((rank, width))
    return shared + noise * rng.standard_normal((samples, width))


def layer(rng, k=72, n=40, samples=600):
    """Weights, then inputs to calibrate and to test on. They are correlated, and a few are outliers."""
    x = correlated(rng, 2 * samples, k)
    x[:, ::17] *= 20
    return rng.standard_normal((k, n), np.float32), *np.split(x.astype(np.float32), 2)


def output_errors(x, w, quantized):
    return x.astype(np.float64) @ (np.asarray(quantized.dequantize(), np.float64) - w)


def output_error(x, w, quantized):
    return np.square(output_errors(x, w, quantized)).sum()


def pivots(hessian, order):
    """What an error of each input costs, if they are rounded in that order."""
    return np.linalg.cholesky(hessian[np.ix_(order[::-1], order[::-1])]).diagonal()[::-1] ** 2


def damped_hessian(x):
    """As docs/methods.md has it, for samples without gradients, a sink or dead inputs."""
    x = x.astype(np.float64)
    (samples, k), hessian = x.shape, x.T @ x
    typical_sample = np.exp(np.log(np.square(x).sum(1)).mean())
    sizes, shares = np.sqrt(hessian.diagonal()), np.square(x) / np.square(x).sum(1, keepdims=True)
    typical = min(np.sort(sizes)[k // 2], np.sqrt(typical_sample * samples / k))
    kurtoses = np.square(shares).mean(0) / shares.mean(0) ** 2
    own = np.minimum(sizes**2, typical_sample * shares.sum(0)) * np.clip((kurtoses - 1) / 2, 0, 1)
    some = min(k, samples // 2, 256)
    correlations = hessian / sizes / sizes[:, None] + 1e-4 * np.eye(k)
    last = pivots(correlations, np.argsort(-sizes[:some]))[: some // 4]
    need = np.clip(2 * np.sqrt(np.sort(last)[some // 8] * samples / (samples - some)), 0.2, 1)
    tails = np.clip(np.sort(kurtoses)[k // 2] / 3, 1, 10)
    share = 0.15 * need * tails * min(k / samples, np.sqrt(k / samples))
    damping = 0.005 * typical * (typical + sizes) + share * (typical * np.minimum(typical, sizes) + own)
    np.fill_diagonal(hessian, 1.0001 * (sizes**2 + damping))
    return hessian


def papers_gptq(w, hessian, order, rounded):
    """Frantar et al.'s update by the inverse Hessian. `rounded` takes a row's index and its values."""
    inverse, remaining, result = np.linalg.inv(hessian), w.astype(np.float64), np.empty(w.shape)
    for k in order:
        result[k] = rounded(k, remaining[k])
        remaining -= np.outer(inverse[k] / inverse[k, k], remaining[k] - result[k])
        inverse -= np.outer(inverse[k] / inverse[k, k], inverse[k])
    return result
