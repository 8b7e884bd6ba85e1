"""The way back from the scales of GGUF's K types to their two factors."""

import numpy as np

from clgemm.quant._arguments import Array

# Every float16 is a multiple of this.
_UNIT = 2.0**-24


def factored(scales: Array, least: int, greatest: int) -> tuple[Array, Array] | None:
    """Write each row as one float16 times integers from `least` to `greatest`, if that can be done exactly.

    The float16 divides the row's greatest common divisor, at most 128 times over.
    """
    units = scales.astype(np.float64) / _UNIT
    if (np.abs(units) > 2.0**48).any() or (units != np.rint(units)).any():
        return None
    divisor = np.gcd.reduce(units.astype(np.int64), axis=1)
    steps = units.astype(np.int64) // np.maximum(divisor, 1)[:, None]
    # Where both signs will do, the one is tried first that keeps the sign of a scale of zero.
    first_sign = np.where((np.signbit(scales) & (scales == 0)).any(axis=1), -1, 1)
    supers = np.empty(len(scales), np.float16)
    integers = np.empty(scales.shape, np.int8 if least else np.uint8)
    left = np.arange(len(scales))
    for times in range(1, max(-least, greatest) + 1):
        for flip in (1, -1):
            multiple = flip * times * first_sign[left]
            wanted, candidates = divisor[left] * _UNIT / multiple, steps[left] * multiple[:, None]
            with np.errstate(over="ignore"):
                fits = wanted.astype(np.float16) == wanted
            fits &= ((least <= candidates) & (candidates <= greatest)).all(axis=1)
            supers[left[fits]], integers[left[fits]] = wanted[fits], candidates[fits]
            left = left[~fits]
        if not left.size:
            return supers, integers
        if np.abs(steps[left]).max() * times > max(-least, greatest):
            break
    return None
