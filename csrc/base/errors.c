#include "base/errors.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

void clg_set_message(clg_error *err, const char *format, ...)
{
    if (!err) return;
    va_list values;
    va_start(values, format);
    vsnprintf(err->message, sizeof err->message, format, values);
    va_end(values);
}

clg_status clg_in_context(clg_error *err, clg_status status, const char *context)
{
    if (status == CLG_OK || !err) return status;
    const clg_error cause = *err;
    return clg_fail(err, status, "%s: %s", context, cause.message);
}

clg_shape_text clg_format_shape(int rank, const int64_t *shape)
{
    clg_shape_text out = {"("};
    size_t length = 1;
    for (int d = 0; d < rank && d < CLG_MAX_RANK; d++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64, d ? ", " : "",
                                   shape[d]);
    snprintf(out.text + length, sizeof out.text - length, rank == 1 ? ",)" : ")");
    return out;
}
