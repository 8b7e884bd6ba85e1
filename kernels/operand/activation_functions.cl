/* The activation functions. Each is written so that NaN passes through: no fmin, fmax or clamp.
 *
 * Compile time: REAL_T, EPILOGUE_WIDTH, and one ACTIVATION_*. */
#pragma once

#if STAGE == STAGE_FLOAT || STAGE == STAGE_DEQUANTIZE

typedef VECTOR(REAL_T, EPILOGUE_WIDTH) real_vec;

INLINE real_vec at_least(real_vec x, REAL_T bound) { return x < bound ? (real_vec)bound : x; }
INLINE real_vec at_most(real_vec x, REAL_T bound) { return x > bound ? (real_vec)bound : x; }

/* x times a gate that is exactly 0 far to the left. Bounding x keeps -infinity from giving NaN. */
INLINE real_vec gated(real_vec x, real_vec gate) { return at_least(x, -1000) * gate; }

INLINE real_vec activate(real_vec x, REAL_T p, REAL_T q)
{
#pragma OPENCL FP_CONTRACT OFF
    const REAL_T zero = 0, one = 1;
#if defined(ACTIVATION_IDENTITY)
    return x;
#elif defined(ACTIVATION_LINEAR)
    return p * x + q;
#elif defined(ACTIVATION_RELU)
    return at_least(x, 0);
#elif defined(ACTIVATION_RELU6)
    return at_most(at_least(x, 0), 6);
#elif defined(ACTIVATION_CLIP)
    return at_most(at_least(x, p), q);
#elif defined(ACTIVATION_LEAKY_RELU)
    return x < zero ? p * x : x;
#elif defined(ACTIVATION_ELU)
    return x < zero ? p * expm1(x) : x;
#elif defined(ACTIVATION_SIGMOID)
    return one / (one + exp(-x));
#elif defined(ACTIVATION_TANH)
    return p * tanh(q * x);
#elif defined(ACTIVATION_SOFTPLUS)
    return at_least(x, 0) + log1p(exp(-fabs(x)));
#elif defined(ACTIVATION_HARD_SWISH)
    return gated(x, at_most(at_least(x + (REAL_T)3, 0), 6) / (REAL_T)6);
#elif defined(ACTIVATION_SILU)
    return gated(x, one / (one + exp(-x)));
#elif defined(ACTIVATION_GELU)
    return gated(x, (REAL_T)0.5f * erfc(-x * sqrt((REAL_T)0.5f)));
#elif defined(ACTIVATION_ABS)
    return fabs(x);
#elif defined(ACTIVATION_SQUARE)
    return x * x;
#elif defined(ACTIVATION_SQRT)
    return sqrt(x);
#endif
}

#endif
