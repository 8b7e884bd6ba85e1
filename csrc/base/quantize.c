#include <math.h>

#include "base/errors.h"
#include "clgemm/gemmlowp.h"

clg_status clg_quantize_multiplier(double scale, int32_t *multiplier, int32_t *shift, clg_error *err)
{
    if (!isfinite(scale) || scale < 0)
        return clg_fail(err, CLG_INVALID,
                        "quantize_multiplier: scale must be finite and not negative, but is %g", scale);
    int exponent = 0;
    int64_t fixed = llround(ldexp(frexp(scale, &exponent), 31));
    if (fixed == (int64_t)1 << 31) fixed /= 2, exponent++;
    /* Any sum would be shifted out altogether, or would saturate. */
    if (exponent < -31) fixed = 0, exponent = 0;
    if (exponent > 30) fixed = INT32_MAX, exponent = 30;
    *multiplier = (int32_t)fixed;
    *shift = -exponent;
    return CLG_OK;
}
