/* Streams of codes that belong to no tensor, as in a file. */
#include "base/checked.h"
#include "base/dtype.h"
#include "ops/qtensor/job.h"

static clg_status convert(clg_job *job, const clg_array *codes, int bits, const void *stream, bool packs)
{
    const clg_dtype dtype = codes->info.dtype;
    clg_span elements;
    CLG_TRY(clg_open_array(codes, false, "codes", &elements, job->err));
    const int width = 8 * (int)clg_item_bytes(dtype);
    if (codes->ctx || !clg_is_integer(dtype) || width > 16)
        return clg_fail(job->err, CLG_INVALID_TYPE, "codes must be integers of 8 or 16 bits on the host");
    if (bits < 1 || bits > width)
        return clg_fail(job->err, CLG_INVALID, "bits is %d, but must be from 1 to %d", bits, width);
    const clg_part part = {.items = codes->info, .count = (int64_t)elements.size_bytes / (width / 8)};
    if (part.count && !stream) return clg_fail(job->err, CLG_INVALID, "stream is NULL");
    const clg_span packed = clg_host_span(stream, (size_t)clg_ceil_div(part.count * bits, 8));
    return packs ? clg_repack(job, &part, elements, width, packed, bits)
                 : clg_repack(job, &part, packed, bits, elements, width);
}

clg_status clg_pack_codes(const clg_array *codes, int bits, void *stream, clg_error *err)
{
    clg_job job = {.err = err};
    return clg_end_job(&job, convert(&job, codes, bits, stream, true), "pack_codes");
}

clg_status clg_unpack_codes(const void *stream, int bits, const clg_array *codes, clg_error *err)
{
    clg_job job = {.err = err};
    return clg_end_job(&job, convert(&job, codes, bits, stream, false), "unpack_codes");
}
