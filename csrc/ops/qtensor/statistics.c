/* What planners need to know of the values of a layer's weights. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ops/qtensor/packing.h"
#include "ops/qtensor/storage.h"

/* An array of the qparams on the host. Without data it is one value. */
typedef struct {
    const float *data;
    float value;
    clg_stacked_part part;
} qparam_matrix;

static float qparam_at(const qparam_matrix *matrix, int64_t expert, int64_t down, int64_t across)
{
    const int64_t *strides = matrix->part.strides;
    return matrix->data ? matrix->data[expert * strides[0] + down * strides[1] + across * strides[2]]
                        : matrix->value;
}

/* Its scales, zero points and offsets. */
static clg_status read_matrices(clg_job *on_host, const clg_qtensor *w, qparam_matrix matrices[3])
{
    const clg_format *format = &w->info.format;
    const float values[] = {format->scale, (float)format->zero_point, format->offset};
    clg_qparams arrays = {0};
    for (int array = CLG_SCALES; array <= CLG_OFFSETS; array++) {
        const clg_part part = clg_part_of(format, &w->info.values, array);
        clg_span room;
        CLG_TRY(clg_take_scratch(on_host, part.count * (int64_t)sizeof(float), &room));
        arrays.of[array] = clg_host_address(room);
        matrices[array] =
            (qparam_matrix){arrays.of[array], values[array], clg_as_stack(&part, w->info.is_transposed)};
    }
    return clg_qtensor_read_qparams(w, &arrays, on_host->err);
}

static clg_status measure_scales(clg_job *on_host, clg_qtensor *w)
{
    qparam_matrix of[3];
    CLG_TRY(read_matrices(on_host, w, of));
    const float per_level = ldexpf(1, -clg_format_bits(&w->info.format));
    const int64_t *shape = of[CLG_SCALES].part.shape, columns = shape[2];
    clg_span room;
    CLG_TRY(clg_take_scratch(on_host, 2 * columns * (int64_t)sizeof(float), &room));
    float *least = clg_host_address(room), *greatest = least + columns, largest = 0;
    double spread = 1;
    for (int64_t expert = 0; expert < shape[0]; expert++) {
        for (int64_t across = 0; across < columns; across++) least[across] = INFINITY, greatest[across] = 0;
        for (int64_t down = 0; down < shape[1]; down++) {
            for (int64_t across = 0; across < columns; across++) {
                const float scale = fabsf(qparam_at(&of[CLG_SCALES], expert, down, across)),
                            offset = fabsf(qparam_at(&of[CLG_OFFSETS], expert, down, across)),
                            size = offset * per_level > scale ? offset * per_level : scale;
                if (size > greatest[across]) greatest[across] = size;
                if (size > 0 && size < least[across]) least[across] = size;
                if (scale > largest || offset > largest) largest = fmaxf(scale, offset);
            }
        }
        for (int64_t across = 0; across < columns; across++)
            spread = fmax(spread, (double)greatest[across] / least[across]);
    }
    w->statistics = (clg_scale_statistics){(float)fmin(spread, 1e38), largest};
    return CLG_OK;
}

static clg_status fetch_codes(clg_job *on_host, const clg_qtensor *w, const uint8_t **codes)
{
    const int64_t bytes = clg_element_count(&w->info.values);
    clg_job job = {w->info.ctx, on_host->err};
    clg_span room, resident = {0};
    CLG_TRY(clg_take_scratch(on_host, bytes, &room));
    *codes = clg_host_address(room);
    clg_status status = job.ctx ? clg_take_scratch(&job, bytes, &resident) : CLG_OK;
    if (status == CLG_OK)
        status = clg_qtensor_read_codes(
            w, &(clg_array){w->info.values, clg_host_address(room), job.ctx, resident}, job.err);
    if (status == CLG_OK) status = clg_fetch(&job, resident, clg_host_address(room));
    return clg_end_job(&job, status, NULL);
}

static clg_status measure_columns(clg_job *on_host, clg_storage *storage)
{
    clg_qtensor *w = &storage->described;
    const clg_tensor_info *values = &w->info.values;
    const int64_t n = values->shape[1];
    const uint8_t *codes;
    qparam_matrix of[3];
    if (!clg_is_integer_8(values->dtype) || w->info.format.codebook) return CLG_OK;
    CLG_TRY(read_matrices(on_host, w, of));
    const int64_t across = of[CLG_SCALES].part.shape[2];
    if (of[CLG_SCALES].part.shape[1] > 1 || (across != n && across != 1)) return CLG_OK;
    for (int64_t column = 0; column < across; column++)
        if (!(qparam_at(&of[CLG_SCALES], 0, 0, column) > 0)) return CLG_OK;
    CLG_TRY(fetch_codes(on_host, w, &codes));
    float *scales = storage->column_memory =
        malloc((size_t)n * (sizeof(float) + sizeof(int32_t) + sizeof(bool)) + 1);
    if (!scales)
        return clg_fail(on_host->err, CLG_NO_MEMORY, "the host has no memory for the columns' scales");
    int32_t *zero_points = (int32_t *)(scales + n);
    bool *is_dead = (bool *)(zero_points + n);
    for (int64_t column = 0; column < n; column++) {
        scales[column] = qparam_at(&of[CLG_SCALES], 0, 0, column % across);
        zero_points[column] = (int32_t)qparam_at(&of[CLG_ZERO_POINTS], 0, 0, column % across);
        int64_t k = 0;
        while (k < values->shape[0] &&
               codes[k * values->strides_bytes[0] + column * values->strides_bytes[1]] ==
                   (uint8_t)zero_points[column])
            k++;
        is_dead[column] = k == values->shape[0];
    }
    w->columns = (clg_column_statistics){
        {0, scales, CLG_FLOAT32, 1, &values->shape[1]}, {w->info.format.zero_point}, is_dead};
    if (w->info.format.has_zero_points)
        w->columns.zero_points = (clg_values){0, zero_points, CLG_INT32, 1, &values->shape[1]};
    return CLG_OK;
}

/* Needs the tensor's lock. */
static clg_status learn(clg_job *on_host, clg_storage *storage, bool wants_columns)
{
    if (!atomic_load(&storage->has_statistics)) CLG_TRY(measure_scales(on_host, &storage->described));
    atomic_store(&storage->has_statistics, true);
    if (!wants_columns || atomic_load(&storage->has_columns)) return CLG_OK;
    CLG_TRY(measure_columns(on_host, storage));
    atomic_store(&storage->has_columns, true);
    return CLG_OK;
}

clg_status clg_learn_weights(const clg_qtensor *w, bool wants_columns, clg_error *err)
{
    clg_storage *storage = clg_storage_of(w);
    if (atomic_load(wants_columns ? &storage->has_columns : &storage->has_statistics)) return CLG_OK;
    clg_job on_host = {NULL, err};
    clg_lock(&storage->lock);
    const clg_status status = learn(&on_host, storage, wants_columns);
    clg_unlock(&storage->lock);
    return clg_end_job(&on_host, status, NULL);
}
