#define CODEC_LANES 16
#include "format/host_prelude.h"
#include "tensor/choose.cl"
#include "tensor/clip.cl"
#include "tensor/ranges.cl"
#include "tensor/search.cl"
#include "tensor/transform.cl"

clg_host_kernel *clg_find_host_kernel(const char *entry)
{
#define TRY_KERNEL(name)                                                                                     \
    if (strcmp(entry, #name) == 0) return name
    if (strcmp(entry, "convert") == 0) return clg_host_convert;
    if (strcmp(entry, "gather") == 0) return clg_host_gather;
    TRY_KERNEL(choose_from_ranges);
    TRY_KERNEL(find_ranges);
    TRY_KERNEL(pick_clipping);
    TRY_KERNEL(search_qparams);
    TRY_KERNEL(try_clipping);
    return transform;
}

FOR_EACH_PROCESSOR static int64_t skip_numbers(const float *values, int64_t count)
{
    enum { RUN = 256 };
    int64_t first = 0;
    for (; first + RUN <= count; first += RUN) {
        int greatest = 0;
        for (int i = 0; i < RUN; i++) greatest = max(greatest, as_int(values[first + i]) & 0x7FFFFFFF);
        if (greatest > as_int(INFINITY)) break;
    }
    return first;
}

int64_t clg_find_nan(const float *values, int64_t count)
{
    int64_t first = skip_numbers(values, count);
    while (first < count && !isnan(values[first])) first++;
    return first;
}

float clg_nvfp4_tensor_scale(float magnitude, float largest_level)
{
    return nvfp4_tensor_scale(magnitude, largest_level);
}
